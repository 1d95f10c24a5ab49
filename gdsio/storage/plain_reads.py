"""Reading with plain system calls, and telling a bad input from a bad machine."""

import errno
import itertools
import os
import statistics
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from gdsio.columns import Bytes, Ints, Spans, bounds_of
from gdsio.errors import MachineError
from gdsio.storage.extents import Extents, File

# Why each file that could not be read was turned down, by its index in `Extents.files`.
Failures = dict[int, str]

_THE_FILES_FAULT = {errno.EACCES, errno.EPERM, errno.EISDIR, errno.ELOOP, errno.ENAMETOOLONG, errno.ENXIO}
_VANISHED = {errno.ENOENT, errno.ENOTDIR}
CHANGED = "it changed after the sources were listed"
# Cached files are read fastest by one thread, and cold or remote ones by many: the first few tell which.
_TRIAL_READS, _SLOW_SECONDS, _COLD_THREADS = 16, 100e-6, 16


def reason_for(error: OSError, file: File) -> str:
    """Why `file` is rejected. Raises MachineError if the file is not to blame."""
    if error.errno in _VANISHED and os.path.isdir(file.folder):
        return "it vanished after the sources were listed"
    if error.errno in _THE_FILES_FAULT:
        return f"it cannot be read: {error.strerror}"
    raise MachineError(f"cannot read {os.fsdecode(file.path)}: {error.strerror or error}") from error


def is_unchanged(status: os.stat_result, file: File) -> bool:
    return status.st_size == file.size and status.st_mtime_ns == file.mtime_ns


def read_into(reads: Extents, buffer: Bytes, positions: Ints, *, fan_out: bool) -> Failures:
    """Read each of `reads`, which are in file order, to its position in `buffer`."""
    view, failures = buffer.data, {}
    columns = (reads.file, reads.offsets, positions, positions + reads.sizes)
    rows = list(zip(*(column.tolist() for column in columns), strict=True))

    def read_rows(share: list[tuple[int, ...]]) -> None:
        for index, pieces in itertools.groupby(share, key=lambda row: row[0]):
            if reason := _read_file(reads.files[index], pieces, view):
                failures[index] = reason

    trials = [_seconds_waiting(read_rows, [row]) for row in rows[:_TRIAL_READS]]
    rest = rows[_TRIAL_READS:]
    if fan_out and rest and statistics.median(trials) > _SLOW_SECONDS:
        step = -(-len(rest) // _COLD_THREADS)
        with ThreadPoolExecutor(_COLD_THREADS, "gdsio-cold-read") as pool:
            list(pool.map(read_rows, (rest[start : start + step] for start in range(0, len(rest), step))))
    else:
        read_rows(rest)
    return failures


def _seconds_waiting(function: Callable[..., None], *arguments: object) -> float:
    idle_before = time.perf_counter() - time.thread_time()
    function(*arguments)
    return time.perf_counter() - time.thread_time() - idle_before


def _read_file(file: File, pieces: Iterable[tuple[int, ...]], view: memoryview) -> str | None:
    try:
        descriptor = os.open(file.path, os.O_RDONLY | os.O_NONBLOCK)  # a FIFO in its place must not hang us
        try:
            for _, offset, start, stop in pieces:
                while start < stop and (count := os.preadv(descriptor, [view[start:stop]], offset)):
                    start, offset = start + count, offset + count
                if start < stop:
                    return CHANGED
            return None if is_unchanged(os.fstat(descriptor), file) else CHANGED
        finally:
            os.close(descriptor)
    except OSError as error:
        return CHANGED if error.errno == errno.ESPIPE else reason_for(error, file)


def read(extents: Extents) -> tuple[Spans, Failures]:
    reads, holder = extents.merged()
    bounds = bounds_of(reads.sizes)
    buffer = np.empty(bounds[-1], np.uint8)
    failures = read_into(reads, buffer, bounds[:-1], fan_out=False)
    return Spans(buffer, (bounds[:-1] - reads.offsets)[holder] + extents.offsets, extents.sizes), failures
