"""Making inputs for a job, running the command, and reading its output with independent tools."""

import io
import json
import os
import subprocess
import sys
import tarfile
from pathlib import Path

import numpy as np
from PIL import Image

from gdsio.cuda import driver

REPOSITORY = Path(__file__).resolve().parents[1]
HAS_GPU = bool(driver.query().cards)


def write_files(root, files):
    for name, data in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(data)
    return root


def write_tar(path, files, mode="w"):
    with tarfile.open(path, mode) as tar:
        for name, data in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(data)
            tar.addfile(member, io.BytesIO(data))
    return path


def environment(**variables):
    paths = [str(REPOSITORY), str(REPOSITORY / "cli"), os.environ.get("PYTHONPATH", "")]
    return os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, paths))} | variables


def command(*arguments, **options):
    """`gdsio ARGUMENTS --OPTIONS`, on the emulator if it asks for a GPU that is not here."""
    program = "tests.emulator" if options.get("device") == "cuda" and not HAS_GPU else "gdsio"
    flags = [
        f"--{name.replace('_', '-')}" + ("" if value is True else f"={value}")
        for name, value in options.items()
    ]
    return [sys.executable, "-m", program, *map(os.fspath, arguments), *flags]


def run_command(*arguments, cwd=None, env=None, **options):
    return subprocess.run(
        command(*arguments, **options),
        cwd=cwd,
        env=environment(**env or {}),
        capture_output=True,
        text=True,
        timeout=200,
    )


def json_lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def pixels(data):
    return np.asarray(Image.open(io.BytesIO(data)).convert("RGB"))


def on_host(array):
    return array.get() if hasattr(array, "get") else np.asarray(array)


def visible_files(dest):
    """Every output file's bytes, without the job's own record."""
    paths = (path.relative_to(dest) for path in sorted(dest.rglob("*")) if path.is_file())
    return {str(path): (dest / path).read_bytes() for path in paths if path.parts[0] != ".gdsio"}


def read_shards(dest):
    """{key: {field: bytes}} in order, after checking the shards against their three indexes."""
    index = json.loads((dest / "shardindex.json").read_text())
    assert [shard["url"] for shard in index["shardlist"]] == sorted(path.name for path in dest.glob("*.tar"))
    samples = {}
    for shard in index["shardlist"]:
        own = _read_shard(dest / shard["url"])
        assert (len(own), (dest / shard["url"]).stat().st_size) == (shard["nsamples"], shard["filesize"])
        assert not own.keys() & samples.keys()
        samples |= own
    return samples


def _read_shard(path):
    samples, lines = {}, {}
    with tarfile.open(path, "r:") as tar:
        for member in tar:
            folder, slash, name = member.name.rpartition("/")
            stem, _, field = name.partition(".")
            key = folder + slash + stem
            assert key not in samples or key == next(reversed(samples)), "a sample's members are adjacent"
            assert (member.mtime, member.uid, member.pax_headers) == (0, 0, {})
            assert field not in samples.setdefault(key, {})
            samples[key][field] = tar.extractfile(member).read()
            lines.setdefault(key, []).append(f"{field} {member.offset_data} {member.size} {member.name}")
    dali = [f"v1.2 {len(samples)}", *map(" ".join, lines.values())]
    assert path.with_suffix(".idx").read_text().splitlines() == dali
    sizes = [(key, Image.open(io.BytesIO(next(iter(own.values())))).size) for key, own in samples.items()]
    assert [
        (row["key"], (row["width"], row["height"])) for row in json_lines(path.with_suffix(".jsonl"))
    ] == sizes
    return samples
