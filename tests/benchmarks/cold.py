"""One pass over tars that are not in the page cache, beside parallel `cat`."""

import os
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import gdsio
from tests.benchmarks.inputs import members_of
from tests.benchmarks.measuring import BATCH, MEAN, STD

_READERS = 16


def _evicted(source):
    tars = sorted(Path(source).iterdir())
    for tar in tars:
        with open(tar, "rb") as file:
            os.fsync(file)
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    return tars


def with_cat(source):
    images, tars = sum(1 for _ in members_of(source)), _evicted(source)
    started = time.perf_counter()
    with ThreadPoolExecutor(_READERS) as pool:
        list(pool.map(lambda tar: subprocess.run(["cat", tar], stdout=subprocess.DEVNULL, check=True), tars))
    seconds = time.perf_counter() - started
    return {"rate": images / seconds, "mb_per_second": round(sum(map(os.path.getsize, tars)) / seconds / 1e6)}


def with_convert(source, dest, **hardware):
    """Listing reads the tars' headers, so they are evicted again at the first report of progress."""
    evicted = []
    report = gdsio.convert(
        source, dest, resize=256, progress=lambda *_: evicted or evicted.extend(_evicted(source)), **hardware
    )
    rate = report.steady_images_per_second
    return {"rate": rate, "with_start_up": rate == report.images_per_second, "stages": report.stages}


def with_reader(source, shuffle, **hardware):
    """The second epoch, so that nothing has to start. It is the same epoch, so none of it is prefetched."""
    options = {"resize": 224, "random_crop": True, "flip": 0.5, "mean": MEAN, "std": STD, "layout": "chw"}
    with gdsio.Reader(source, BATCH, shuffle=shuffle, **options, **hardware) as reader:
        images = sum(map(len, reader))
        reader.set_epoch(0)
        _evicted(source)
        started = time.perf_counter()
        assert sum(map(len, reader)) == images
        return {"rate": images / (time.perf_counter() - started)}
