"""Reading a batch for a GPU: large pieces through kvikio, small ones by plain calls into pinned memory."""

import contextlib
import os
from collections import Counter
from collections.abc import Callable

import numpy as np

from gdsio._util.columns import Array, Ints, Spans, bounds_of, join_into, round_up
from gdsio._util.threads import Result, Threads, ordered_map, waiting
from gdsio.cuda.buffers import ALIGNMENT
from gdsio.cuda.gpu import Gpu
from gdsio.cuda.stream import on_device
from gdsio.errors import MachineError, Reason
from gdsio.storage.gds_probe.routes import ReadRoutes
from gdsio.storage.local import checked_reads, gpu_checksums, posix_reads
from gdsio.storage.local.kvikio_files import KvikioFile, Route
from gdsio.storage.local.posix_reads import CHANGED, is_unchanged
from gdsio.storage.local.small_reads import read_small
from gdsio.storage.ranges import Failures, File, Ranges

# Below this, opening a file through kvikio costs more than reading it.
LARGE_BYTES = 1 << 20
_FEW_FILES, _FILE_THREADS = 2, 8


class GpuReader:
    """Reads into GPU memory, each file over its own route, or into pinned memory if `to_gpu` is false."""

    def __init__(self, gpu: Gpu, routes: ReadRoutes, *, to_gpu: bool, for_caller: bool = False) -> None:
        self._gpu, self._to_gpu, self._for_caller = gpu, to_gpu, for_caller
        self._routes = routes if to_gpu else ReadRoutes()

    def read(self, ranges: Ranges) -> tuple[Spans, Failures, Counter[str]]:
        """The ranges' bytes, the files that failed, and the bytes that took each route."""
        is_checked = ranges.read_by(checked_reads.read)
        is_plain = is_checked | ranges.read_by(posix_reads.read)
        plain, others = np.flatnonzero(is_plain), np.flatnonzero(~is_plain)
        if len(others) and not len(plain):
            return self._read_through_host(ranges)
        rest, failures = Spans.of([]), Failures()
        if len(others):  # they go at the start of the buffer
            with waiting():
                rest, failures = ranges.read_rows(others)
        reads, holder = ranges.part(plain).merged()
        is_large = reads.sizes >= LARGE_BYTES
        small, large = np.flatnonzero(~is_large), np.flatnonzero(is_large)
        reads = _aligned(reads, large)
        positions = np.empty(len(reads), np.int64)
        bounds = rest.buffer.nbytes + bounds_of(reads.sizes[small])
        positions[small], small_bytes = bounds[:-1], int(bounds[-1])
        bounds = round_up(small_bytes, ALIGNMENT) + bounds_of(round_up(reads.sizes[large], ALIGNMENT))
        positions[large] = bounds[:-1]
        offsets = np.empty(len(ranges), np.int64)
        offsets[plain] = (positions - reads.offsets)[holder] + ranges.offsets[plain]
        offsets[others] = rest.offsets

        with self._gpu.stream() as stream:
            if self._to_gpu:
                host = self._gpu.host_buffer(small_bytes)
                buffer = self._gpu.buffer(bounds[-1], for_caller=self._for_caller)
            else:
                host = buffer = self._gpu.host_buffer(bounds[-1], for_caller=self._for_caller)
            join_into(host, [rest.buffer.data])
            failures |= read_small(reads.part(small), host, positions[small])
            if self._to_gpu:
                stream.copy(buffer, host)
            failed, routes = self._read_large(reads.part(large), buffer, positions[large])
            failures |= failed
            spans = Spans(buffer, offsets, ranges.sizes)
            if len(checked := np.flatnonzero(is_checked)):
                crcs = gpu_checksums.crcs_of(stream, self._gpu.upload(stream, spans[checked]))
                failures |= checked_reads.mismatches(ranges, checked, crcs)
        return spans, failures, routes + Counter(compat=small_bytes)

    def _read_through_host(self, ranges: Ranges) -> tuple[Spans, Failures, Counter[str]]:
        """For sources that bring their own read function."""
        with waiting():
            spans, failures = ranges.read()
        if self._to_gpu:
            with self._gpu.stream() as stream:
                spans = self._gpu.upload(stream, spans, for_caller=self._for_caller)
        return spans, failures, Counter(compat=spans.buffer.nbytes)

    def _read_large(self, reads: Ranges, buffer: Array, positions: Ints) -> tuple[Failures, Counter[str]]:
        pieces: dict[int, list[tuple[Array, int]]] = {}
        columns = (column.tolist() for column in (reads.file, positions, reads.sizes, reads.offsets))
        for index, start, size, offset in zip(*columns, strict=True):
            pieces.setdefault(index, []).append((buffer[start : start + size], offset))

        def read(index: int) -> tuple[Route, Reason | None]:
            with on_device(self._gpu.index):
                route = self._routes.of(reads.files[index].path)
                return route, self._read_file(reads.files[index], route, pieces[index])

        failures, routes = {}, Counter[str]()
        for index, (route, reason) in zip(pieces, _side_by_side(read, list(pieces)), strict=True):
            if reason:
                failures[index] = reason
            else:
                routes[route] += sum(piece.nbytes for piece, _ in pieces[index])
        return failures, routes

    def _read_file(self, file: File, route: Route, pieces: list[tuple[Array, int]]) -> Reason | None:
        try:
            with KvikioFile(file.path, route) as opened:
                # Or each batch of a file that was cut would fail in mid-transfer, and lose its buffer.
                if not is_unchanged(os.fstat(opened.descriptor), file):
                    return CHANGED
                try:
                    opened.read(pieces)
                except MachineError:
                    if is_unchanged(os.fstat(opened.descriptor), file):
                        raise
                return None if is_unchanged(os.fstat(opened.descriptor), file) else CHANGED
        except OSError as error:
            return posix_reads.reason_for(error, file)


def _side_by_side(read: Callable[[int], Result], files: list[int]) -> list[Result]:
    """One file's reads are often too few to keep a disk busy."""
    with waiting() if files else contextlib.nullcontext():
        if len(files) <= _FEW_FILES:
            return list(map(read, files))
        with Threads(_FILE_THREADS, "gdsio-large-read") as pool:
            return list(ordered_map(pool, read, files, len(files)))


def _aligned(reads: Ranges, which: Ints) -> Ranges:
    """`reads` with some widened to aligned borders, but not past a file's end, where kvikio fails."""
    offsets, ends = reads.offsets.copy(), reads.offsets + reads.sizes
    file_sizes = np.array([reads.files[index].size for index in reads.file[which].tolist()], np.int64)
    offsets[which] -= offsets[which] % ALIGNMENT
    ends[which] = np.maximum(ends[which], np.minimum(round_up(ends[which], ALIGNMENT), file_sizes))
    return Ranges(reads.files, reads.file, offsets, ends - offsets)
