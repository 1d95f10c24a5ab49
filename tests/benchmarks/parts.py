"""The stages on their own: each codec, each kernel, and the storage under them."""

import collections
import itertools
import os
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import numpy as np

from gdsio._util.columns import Spans
from gdsio.codec import nvimgcodec
from gdsio.codec.resident import decoder, encoder
from gdsio.cuda.gpu import Gpu
from gdsio.cuda.images import GpuImages, allocate
from gdsio.cuda.spans import to_gpu
from gdsio.cuda.stream import Stream, address
from gdsio.options import ArrayFormat, Encoding, Pixels
from gdsio.storage.local.kvikio_files import KvikioFile
from gdsio.transform import gpu as transform
from gdsio.transform.geometry import Recipe
from tests.benchmarks.inputs import members_of
from tests.benchmarks.measuring import rate_for

PIECE = 128 << 20


def _rate(stream, work, count, seconds=1.0):
    def counts():
        while True:
            work()
            stream.synchronize()
            yield count

    return round(rate_for(seconds, counts(), warm_up=2))


def _microseconds_by_kernel(work, count):
    import cupy

    spent, launch = collections.Counter(), Stream.launch

    def timed(stream, kernel, blocks, threads, *arguments):
        arguments = [stream.upload(value) if isinstance(value, np.ndarray) else value for value in arguments]
        start, stop = cupy.cuda.Event(), cupy.cuda.Event()
        start.record()
        launch(stream, kernel, blocks, threads, *arguments)
        stop.record()
        stop.synchronize()
        spent[kernel.name] += 1000 * cupy.cuda.get_elapsed_time(start, stop) / count

    with mock.patch.object(Stream, "launch", timed):
        work()
    return {name: round(value, 2) for name, value in spent.items()}


def codecs(source, count, pixels):
    """One stream, one batch at a time, with the input already where the codec wants it."""
    files = []
    for path, offset, size in itertools.islice(members_of(source), count):
        with open(path, "rb") as tar:
            files.append(os.pread(tar.fileno(), size, offset))
    recipe, upright, everything = Recipe(Pixels(**pixels)), np.ones(count, int), np.ones(count, bool)
    with Stream(0) as stream:
        packed = Spans.of(files)
        pinned = Spans(stream.pinned.take(packed.buffer.nbytes), packed.offsets, packed.sizes)
        pinned.buffer[:] = packed.buffer
        on_gpu = to_gpu(stream, pinned)
        headers = decoder.read_headers(stream, on_gpu)
        images, whole = decoder.decode(stream, on_gpu, headers)
        assert whole.all()
        geometry = recipe.plan(transform.upright_sizes(images.widths, images.heights, upright), upright)
        sizes = geometry["frame"]
        resized = allocate(stream, 3 * sizes.prod(axis=1))
        views, targets = transform.upright_views(images, upright), address(resized.buffer) + resized.offsets
        library_decoder, library_encoder = nvimgcodec.Decoder(0, 4), nvimgcodec.Encoder(Encoding(), 0, 4)
        ours = {
            "resident decode": lambda: decoder.decode(stream, on_gpu, decoder.read_headers(stream, on_gpu)),
            "resize": lambda: transform.transform(
                stream, views, geometry, targets, recipe.pixels, ArrayFormat()
            ),
            "resident encode": lambda: encoder.encode(
                stream, GpuImages.within(resized, *sizes.T), Encoding()
            ),
        }
        theirs = {
            "nvimgcodec decode": lambda: library_decoder.decode(stream, pinned, headers, everything),
            "nvimgcodec encode": lambda: library_encoder.encode(resized, *sizes.T, stream.handle),
        }
        rates = {name: _rate(stream, work, count) for name, work in (ours | theirs).items()}
        kernels = _microseconds_by_kernel(lambda: [work() for work in ours.values()], count)
        library_decoder.close()
        library_encoder.close()
    return {"rates": rates, "microseconds_by_kernel": kernels, "mean_file_bytes": int(packed.sizes.mean())}


def storage(source, dest):
    """Gigabytes a second between files and GPU memory through kvikio, four files at a time."""
    gpu, tars = Gpu(0), [path for path in Path(source).iterdir() if path.stat().st_size > PIECE]
    os.mkdir(dest)

    def move(number, write):
        path = Path(dest, str(number)) if write else tars[number % len(tars)]
        path.touch() if write else None
        with gpu.stream(), KvikioFile(str(path), "compat", write=write) as file:
            buffer = gpu.buffer(PIECE)
            file.write(buffer, 0) if write else file.read([(buffer, 0)])

    def speed(write):
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(move, range(4), itertools.repeat(write)))
            started = time.perf_counter()
            list(pool.map(move, range(4, 68), itertools.repeat(write)))
        return round(64 * PIECE / 1e9 / (time.perf_counter() - started), 1)

    return {"read_gb_per_second": speed(False), "write_gb_per_second": speed(True)}
