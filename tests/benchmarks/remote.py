"""Reading from S3, against what obstore alone reads from the same server.

    python -m tests.benchmarks.remote [--minio PROGRAM] [--gib 4] [--device cuda]

It starts MinIO on 127.0.0.1. gdsio's rate is the image bytes that a Reader yields undecoded, and obstore's
is the best over several counts of threads. They take turns, and each figure is the median of its rounds.
For each order obstore reads ranges like gdsio's, since a server works harder on short or unaligned ones.
The CPU times leave out the server's. A window of blocks holds 1 GiB, so with much less than --gib 4 none
is read while another is served.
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
THREADS, FIGURES = (4, 8, 16, 32, 64), ("gdsio", "gdsio_cpu", "obstore", "obstore_cpu")
IMAGE_BYTES, PER_TAR, LOOSE = 110_000, 1000, 2000
LONG_READ, BLOCK = 8 << 20, WINDOW_BYTES // BLOCKS_PER_WINDOW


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


def through_gdsio(reader, seconds):
    """Whole epochs. They have one number, or the next would be read ahead while obstore has its turn."""
    done, started = 0, time.perf_counter()
    while time.perf_counter() - started < seconds:
        reader.set_epoch(0)
        done += sum(sum(map(len, batch.images)) for batch in reader)
    return done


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


def measure(program, gib=4.0, device="cpu", rounds=3, seconds=1.5, scratch=None):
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
            "tars in order": ("tars", {}, get_range, long_reads),
            "tars in blocks": ("tars", {"shuffle": "blocks"}, get_range, blocks_of(images)),
            "tars shuffled": ("tars", {"shuffle": True}, get_range, images),
            "loose files": ("loose", {"shuffle": True}, get, [(f"loose/{row}.jpg",) for row in range(LOOSE)]),
            "second epoch, cached": (
                "tars",
                {"shuffle": True, "cache": f"{folder}/cache"},
                get_range,
                images,
            ),
        }
        for name, (prefix, options, read, pieces) in cases.items():
            options |= {"decode": False, "device": device, "storage_options": bucket.options}
            with gdsio.Reader(f"{bucket.url}/{prefix}", BATCH, **options) as reader:
                through_gdsio(reader, 1e-3)
                best = max(THREADS, key=lambda threads: timed(alone, read, pieces, threads, seconds / 2))
                figures = [
                    (*timed(through_gdsio, reader, seconds), *timed(alone, read, pieces, best, seconds))
                    for _ in range(rounds)
                ]
            medians = zip(FIGURES, np.median(figures, axis=0).tolist(), strict=True)
            yield name, dict(medians, obstore_threads=best)
        yield "memory", memory(bucket, tars, device)


def verdict(name, found):
    if name == "memory":
        is_met = found["mib_at_10x"] <= MOST_GROWTH * found["mib"]
        told = "{mib:,} MiB for {rows:,} rows, and {mib_at_10x:,} MiB for ten times as many"
    else:
        is_met = (ratio := found["gdsio"] / found["obstore"]) >= TARGET
        told = "gdsio {gdsio:,.0f} MB/s, obstore alone {obstore:,.0f} MB/s on {obstore_threads} threads: "
        told += f"{ratio:.0%} (at least {TARGET:.0%})"
        told += "; {gdsio_cpu:.2f} and {obstore_cpu:.2f} CPU seconds a GB"
    return f"{'met   ' if is_met else 'MISSED'} {name}: {told.format(**found)}"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--minio", default=find_program(), help=f"the server's program, from: {INSTALL}")
    parser.add_argument("--gib", type=float, default=4, help="the size of the tars; twice that is written")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--scratch", help="where the server keeps its data, such as /dev/shm")
    parser.add_argument("--json", type=Path, help="also write the figures here")
    arguments, results = parser.parse_args(), {}
    if not arguments.minio:
        parser.error(f"give --minio, or run: {INSTALL}")
    for name, rates in measure(
        arguments.minio, arguments.gib, arguments.device, arguments.rounds, scratch=arguments.scratch
    ):
        results[name] = rates
        print(verdict(name, rates), flush=True)
    if arguments.json:
        arguments.json.write_text(json.dumps(results))


if __name__ == "__main__":
    main()
