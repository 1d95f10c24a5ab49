"""Reading from S3, against what obstore alone reads from the same server.

    python -m tests.benchmarks.remote [--minio PROGRAM] [--gib 4] [--device cuda]

It starts MinIO on 127.0.0.1. gdsio's rate is the image bytes that a Reader yields undecoded, once its
read-ahead is steady. obstore's is the best over several counts of threads, and it drops each reply. For each
order it reads ranges like gdsio's, since a server works harder on short or unaligned ones. A third rate is
obstore's when it also copies each reply into a buffer, as gdsio must. The target is a share of the second.

They take turns, and each figure is the median of its rounds. The CPU times leave out the server's. A window
of blocks holds 1 GiB, so give at least --gib 3.
"""

import argparse
import contextlib
import functools
import itertools
import json
import multiprocessing
import statistics
import tempfile
import time
from collections import deque
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path

import numpy as np
import psutil

import gdsio
from gdsio._util.processes import usable_cores
from gdsio.loading.blocks import BLOCKS_PER_WINDOW, WINDOW_BYTES
from tests.benchmarks.measuring import BATCH
from tests.outputs import write_tar
from tests.remote.minio import INSTALL, Bucket, Minio, find_program

TARGET, MOST_GROWTH = 0.8, 1.1
THREADS = (4, 8, 16, 32, 64)
FIGURES = ("gdsio", "gdsio_cpu", "obstore", "obstore_cpu", "copied", "copied_cpu")
CASES = {
    "order": "tars in order",
    "blocks": "tars in blocks",
    "shuffled": "tars shuffled",
    "loose": "loose files",
    "cached": "second epoch, cached",
    "memory": "memory",
}
IMAGE_BYTES, PER_TAR, LOOSE = 110_000, 1000, 2000
LONG_READ, BLOCK = 8 << 20, WINDOW_BYTES // BLOCKS_PER_WINDOW
READ_AHEAD = 16  # batches, which can arrive together
BUFFER = 256 << 20  # too large for the CPU's cache, like the batches that a Reader has under way


def upload_part(name, endpoint, folder, number, parts):
    """An indexed tar of noise, and a share of the loose files. Returns its key, size and images."""
    bucket, draw, members = Bucket(name, endpoint), np.random.default_rng(number), {}
    noise = draw.bytes(2 * IMAGE_BYTES)
    for row, size in enumerate(draw.integers(IMAGE_BYTES // 2, IMAGE_BYTES * 3 // 2, PER_TAR).tolist()):
        members |= {f"{number}-{row}.jpg": noise[:size], f"{number}-{row}.cls": b"7"}
    tar = write_tar(folder / f"{number:04}.tar", members)
    gdsio.inspect(tar, write_index=True, workers=1)
    key, size, index = f"tars/{tar.name}", tar.stat().st_size, tar.with_suffix(".idx")
    for path in (tar, index):
        bucket.upload(path, f"tars/{path.name}")
    tar.unlink()
    for row in range(number, LOOSE, parts):
        bucket.put(f"loose/{row}.jpg", noise[:IMAGE_BYTES])
    return key, size, [(key, *map(int, line.split()[1:3])) for line in index.read_text().splitlines()[1:]]


def upload(bucket, folder, gib):
    """Returns the tars' sizes, and where each image lies, in random order."""
    count = max(1, round(gib * 2**30 / (IMAGE_BYTES * PER_TAR)))
    work = functools.partial(
        upload_part, bucket.url.removeprefix("s3://"), bucket.endpoint, folder, parts=count
    )
    with ProcessPoolExecutor(usable_cores(), multiprocessing.get_context("spawn")) as pool:
        parts = list(pool.map(work, range(count)))
    images = [image for *_, own in parts for image in own]
    order = np.random.default_rng(0).permutation(len(images))
    return {key: size for key, size, _ in parts}, [images[row] for row in order]


def blocks_of(images):
    """Runs of neighbouring images, in random order."""
    blocks = []
    for (key, _), run in itertools.groupby(sorted(images), lambda image: (image[0], image[1] // BLOCK)):
        run = list(run)
        blocks.append((key, run[0][1], run[-1][1] + run[-1][2] - run[0][1]))
    return [blocks[row] for row in np.random.default_rng(0).permutation(len(blocks))]


def timed(work, *arguments):
    """MB/s of `work`, which returns the bytes that it read, and this process's CPU seconds for each GB."""
    started, cpu_started = time.perf_counter(), time.process_time()
    done = work(*arguments)
    return done / 1e6 / (time.perf_counter() - started), (time.process_time() - cpu_started) / (done / 1e9)


def alone(read, pieces, threads, seconds):
    """So many threads each take the next piece."""
    left, started = itertools.cycle(pieces), time.perf_counter()

    def work(_):
        done = 0
        while time.perf_counter() - started < seconds:
            done += len(read(*next(left)))
        return done

    with ThreadPoolExecutor(threads) as pool:
        return sum(pool.map(work, range(threads)))


def copying(read, longest):
    """`read`, with each reply copied to the next place in a buffer, as gdsio copies it."""
    places = itertools.cycle(list(np.ones((BUFFER // longest, longest), np.uint8)))

    def copy(*piece):
        data = read(*piece)
        if len(data) < 256 << 10:
            next(places).data[: len(data)] = data
        else:
            next(places)[: len(data)] = np.frombuffer(data, np.uint8)
        return data

    return copy


def through_gdsio(reader, seconds, period):
    """Epoch after epoch, in whole periods of batches, so the read-ahead is the same at both ends.

    The first two are not timed. With blocks they are epochs, and only the second reads ahead into the next.
    """

    def take():
        return sum(sum(map(len, batch.images)) for batch in itertools.islice(batches, period))

    def work():
        done, started = 0, time.perf_counter()
        while time.perf_counter() - started < seconds:
            done += take()
        return done

    with reader:  # or it would read ahead while obstore has its turn
        batches = (batch for _ in itertools.count() for batch in reader)
        for _ in range(2):
            take()
        return timed(work)


def resident_mib(sources, epochs, options):
    """The median over a new process's batches. Its peak varies by a batch or two from run to run."""
    with gdsio.Reader(sources, BATCH, shuffle=True, decode=False, **options) as reader:
        sizes = [psutil.Process().memory_info().rss for _ in range(epochs) for _ in reader]
    return int(statistics.median(sizes)) >> 20


def memory(bucket, tars, device):
    """Both runs read as much, since the allocator takes a while to settle."""
    urls, sizes = [f"{bucket.url}/{key}" for key in list(tars)[:4]], []
    for times in (1, 10):
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            options = {"device": device, "storage_options": bucket.options}
            sizes.append(pool.submit(resident_mib, urls * times, 10 // times, options).result())
    return {"rows": PER_TAR * len(urls), "mib": sizes[0], "mib_at_10x": sizes[1]}


def measure(program, gib=4.0, device="cpu", rounds=3, seconds=1.5, scratch=None, wanted=CASES):
    """MB/s by case: gdsio's and obstore's."""
    with (
        tempfile.TemporaryDirectory(dir=scratch) as folder,
        contextlib.closing(Minio(program, folder)) as server,
    ):
        bucket = server.new_bucket()
        tars, images = upload(bucket, Path(folder), gib)
        long_reads = [
            (key, at, min(LONG_READ, size - at))
            for key, size in tars.items()
            for at in range(0, size, LONG_READ)
        ]

        def get_range(key, start, length):
            return bucket.store.get_range(key, start=start, length=length)

        def get(key):
            return bucket.store.get(key).bytes()

        cases = {
            "order": ("tars", {}, get_range, long_reads),
            "blocks": ("tars", {"shuffle": "blocks"}, get_range, blocks_of(images)),
            "shuffled": ("tars", {"shuffle": True}, get_range, images),
            "loose": ("loose", {"shuffle": True}, get, [(f"loose/{row}.jpg",) for row in range(LOOSE)]),
            "cached": ("tars", {"shuffle": True, "cache": f"{folder}/cache"}, get_range, images),
        }
        for case in filter(cases.__contains__, wanted):
            prefix, options, read, pieces = cases[case]
            options |= {"decode": False, "device": device, "storage_options": bucket.options}
            reader = gdsio.Reader(f"{bucket.url}/{prefix}", BATCH, **options)
            if case == "cached":
                with reader:
                    deque(reader, maxlen=0)
            copy = copying(read, IMAGE_BYTES if case == "loose" else max(piece[2] for piece in pieces))
            timed(alone, read, pieces, max(THREADS), seconds / 2)  # opens its connections
            best = max(THREADS, key=lambda threads: timed(alone, read, pieces, threads, seconds / 2))
            figures = [
                (
                    *through_gdsio(reader, seconds, len(reader) if case == "blocks" else READ_AHEAD),
                    *timed(alone, read, pieces, best, seconds),
                    *timed(alone, copy, pieces, best, seconds),
                )
                for _ in range(rounds)
            ]
            medians = zip(FIGURES, np.median(figures, axis=0).tolist(), strict=True)
            yield CASES[case], dict(medians, obstore_threads=best)
        if "memory" in wanted:
            yield "memory", memory(bucket, tars, device)


def verdict(name, found):
    if name == "memory":
        is_met = found["mib_at_10x"] <= MOST_GROWTH * found["mib"]
        told = "{mib:,} MiB for {rows:,} rows, and {mib_at_10x:,} MiB for ten times as many"
    else:
        is_met = (ratio := found["gdsio"] / found["obstore"]) >= TARGET
        told = "gdsio {gdsio:,.0f} MB/s, obstore alone {obstore:,.0f} MB/s on {obstore_threads} threads: "
        told += f"{ratio:.0%} (at least {TARGET:.0%})"
        told += f"; with a copy {{copied:,.0f}} MB/s: {found['gdsio'] / found['copied']:.0%}"
        told += "; {gdsio_cpu:.2f}, {obstore_cpu:.2f} and {copied_cpu:.2f} CPU seconds a GB"
    return f"{'met   ' if is_met else 'MISSED'} {name}: {told.format(**found)}"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--minio", default=find_program(), help=f"the server's program, from: {INSTALL}")
    parser.add_argument("--gib", type=float, default=4, help="the size of the tars; twice that is written")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=1.5, help="of each measurement, at least")
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--scratch", help="where the server keeps its data, such as /dev/shm")
    parser.add_argument("--json", type=Path, help="also write the figures here")
    arguments, results = parser.parse_args(), {}
    if not arguments.minio:
        parser.error(f"give --minio, or run: {INSTALL}")
    options = {name: getattr(arguments, name) for name in ("gib", "device", "rounds", "seconds", "scratch")}
    for name, rates in measure(arguments.minio, **options, wanted=arguments.cases):
        results[name] = rates
        print(verdict(name, rates), flush=True)
    if arguments.json:
        arguments.json.write_text(json.dumps(results))


if __name__ == "__main__":
    main()
