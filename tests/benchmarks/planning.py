"""Time and peak memory of listing sources, which never opens a picture.

    python -m tests.benchmarks.planning --samples 1000000 10000000

Each case runs in a fresh process with 256 descriptors. Tars and folders are reached many times through
links, so that ten million samples need little disk. The files are in the page cache.
"""

import argparse
import json
import os
import resource
import subprocess
import sys
import tarfile
import tempfile
import time
from pathlib import Path

from gdsio.parallel import ProcessPool
from gdsio.sources import list_sources, load_catalog, save_catalog

SHARD = 10_000


def write_tar(path, samples, fields):
    with open(path, "wb") as file:
        for number in range(samples):
            for field in fields:
                file.write(tarfile.TarInfo(f"{number:09d}.{field}").tobuf(tarfile.USTAR_FORMAT))
        file.write(bytes(1024))


def shards(root, samples, fields=("jpg",)):
    """Every shard has the same keys, so nearly all must be renamed: the costliest case."""
    write_tar(root / "first.tar", SHARD, fields)
    (root / "shards").mkdir()
    for number in range(samples // SHARD):
        os.link(root / "first.tar", root / f"shards/{number:05d}.tar")
    return root / "shards"


def shards_with_sidecars(root, samples):
    return shards(root, samples, ("jpg", "json", "txt"))


def one_tar(root, samples):
    write_tar(root / "one.tar", samples, ("jpg",))
    return root / "one.tar"


def folders(root, samples):
    (root / "class").mkdir()
    (root / "train").mkdir()
    for number in range(SHARD):
        (root / f"class/n01440764_{number:05d}.JPEG").touch()
    for number in range(samples // SHARD):
        (root / f"train/n{number:08d}").symlink_to(root / "class")
    return root / "train"


def labelled_list(root, samples):
    folders(root, samples)
    with open(root / "train/list.txt", "w") as file:
        for number in range(samples):
            label, picture = divmod(number, SHARD)
            file.write(f"n{label:08d}/n01440764_{picture:05d}.JPEG {label}\n")
    return root / "train/list.txt"


CASES = {case.__name__: case for case in (shards, shards_with_sidecars, one_tar, folders, labelled_list)}


def peak_bytes():
    status = Path("/proc/self/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) * 1024


def timed(function, *args, **options):
    started = time.perf_counter()
    return function(*args, **options), time.perf_counter() - started


def measure(source, plan, workers):
    resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
    before = peak_bytes()
    with ProcessPool(workers) as pool:
        catalog, listing = timed(list_sources, [source], pool=pool)
        save_catalog(catalog, plan)
        peak, samples = peak_bytes() - before, len(catalog.samples)
        _, loading = timed(load_catalog, plan)
    print(json.dumps([samples, listing, peak / samples, loading]))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--samples", type=int, nargs="+", default=[100_000, 1_000_000])
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--workers", type=int, default=0, help="with 0, one process holds all the memory")
    parser.add_argument("--measure", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.measure:
        measure(*options.measure, options.workers)
        return
    print("| Case | Samples | Listing | Peak bytes a sample | Loading the plan |")
    print("|---|---|---|---|---|")
    for case in options.cases:
        for count in options.samples:
            with tempfile.TemporaryDirectory() as root:
                source = CASES[case](Path(root), count)
                command = [sys.executable, "-m", __spec__.name, f"--workers={options.workers}", "--measure"]
                output = subprocess.check_output([*command, source, f"{root}/plan"])
            samples, listing, peak, loading = json.loads(output)
            print(
                f"| {case} | {samples:,} | {listing:.2f} s | {peak:.0f} | {loading * 1000:.0f} ms |",
                flush=True,
            )


if __name__ == "__main__":
    main()
