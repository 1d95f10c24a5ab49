"""gdsio beside its peers: `python -m tests.benchmarks.run --photos FOLDER [CASE_PATTERN ...]`.

Each case is saved in `--out` as it finishes, and the same command continues from there. A table and the chart
go beside that file, as .md and .svg. The exit status is 0 once every case has run, and 1 before.

It needs a GPU, PyTorch, torchvision, timm, OpenCV, DALI, PyAV, pyarrow and datasets. A case that lacks one is
listed as failed, and the others go on.
"""

import argparse
import fnmatch
import hashlib
import json
import math
import shlex
import shutil
import signal
import sys
import tempfile
import time
from pathlib import Path

import gdsio
from gdsio._util.processes import usable_cores
from gdsio.cuda import driver
from tests.benchmarks import chart, inputs, report
from tests.benchmarks.measuring import run_case
from tests.benchmarks.results import Results
from tests.benchmarks.suite import Suite
from tests.benchmarks.workspace import Workspace
from tests.data import ROOT

WRITERS = ("jobs.", "parts.storage", "containers.", "startup.", "cold.with_convert")  # they take a `dest`
MOST_CASE_SECONDS = 300


def _arguments(argv):
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("patterns", nargs="*", default=["*"], help="cases to run, such as 'photo/*'")
    parser.add_argument("--photos", default=ROOT / "photos", help="a folder of JPEG photos")
    parser.add_argument("--out", type=Path, default=Path("results.json"))
    parser.add_argument("--minutes", type=float, default=math.inf, help="stop after so long")
    parser.add_argument("--work", default="/dev/shm", help="where inputs and outputs go")
    parser.add_argument("--disk", help="where those of the cold cases go; by default the temporary folder")
    parser.add_argument("--images", type=int, default=45_000, help="other datasets are shares of this")
    parser.add_argument("--seconds", type=float, default=4, help="of each loader case")
    parser.add_argument("--steps", type=int, default=300, help="of the ImageNet example")
    parser.add_argument("--example", type=shlex.split, default=[], help="its options, as one string")
    return parser.parse_args(argv)


def _digest(contents):
    return hashlib.sha256(b"".join(contents)).hexdigest()[:12]


def _setup(given, photos):
    package = Path(gdsio.__file__).parent
    code = sorted(path for path in package.rglob("*") if path.suffix in (".py", ".cu", ".cuh"))
    return {
        "gpus": [card.name for card in driver.query().cards],
        "cores": usable_cores(),
        "code": _digest(path.read_bytes() for path in code),
        "photos": _digest(photos),
    } | {name: getattr(given, name) for name in ("images", "seconds", "steps", "example")}


def _measure(case, workspace, deadline):
    try:
        source = workspace.folder(case.data)
    except ImportError as error:
        return {"failed": str(error)}
    dest = workspace.root(case.data) / "out"
    writes = {"dest": dest} if case.function.startswith(WRITERS) else {}
    timeout = min(MOST_CASE_SECONDS, deadline - time.monotonic())
    result = run_case(case.function, timeout=timeout, source=source, **writes, **case.arguments)
    shutil.rmtree(dest, ignore_errors=True)
    return result


def _run(cases, workspace, results, out, deadline):
    while cases and time.monotonic() < deadline:
        case, *cases = cases
        result = _measure(case, workspace, deadline)
        if "failed" in result:
            if time.monotonic() >= deadline:  # it was cut short, which is no fault of its own
                return
            cases = [each for each in cases if each.name != case.name]
        results.add(case.name, result)
        results.save(out)
        print(case.name, json.dumps(result)[:200], file=sys.stderr, flush=True)
        workspace.keep_only([each.data for each in cases])


def main(argv=None):
    given = _arguments(argv)
    deadline, photos = time.monotonic() + 60 * given.minutes, inputs.load_photos(given.photos)
    results = Results.continued(given.out, _setup(given, photos))
    suite = Suite(given.images, given.seconds, given.steps, given.example, bool(results.setup["gpus"]))
    wanted = [
        case for case in suite.schedule() if any(fnmatch.fnmatch(case.name, each) for each in given.patterns)
    ]
    if not wanted:
        sys.exit(f"no case matches; there are {', '.join(case.name for case in suite.cases())}")
    with (
        tempfile.TemporaryDirectory(dir=given.work) as memory,
        tempfile.TemporaryDirectory(dir=given.disk) as disk,
    ):
        _run(results.left(wanted), Workspace(Path(memory), Path(disk), photos), results, given.out, deadline)
    given.out.with_suffix(".svg").write_text(chart.draw(results))
    given.out.with_suffix(".md").write_text(text := report.write(results))
    print(text)
    if left := results.left(wanted):
        sys.exit(f"{len(left)} of {len(wanted)} runs are left; the same command continues")


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the datasets leave memory
    main()
