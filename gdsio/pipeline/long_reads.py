"""Reading many ranges into one host buffer, as long reads made side by side."""

import contextlib
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass

import numpy as np

from gdsio._util.columns import Bytes, Ints, Spans, bounds_of, join_into, split_by_weight
from gdsio._util.threads import Closing, Threads
from gdsio.storage.local import checked_reads, posix_reads
from gdsio.storage.local.small_reads import read_small
from gdsio.storage.ranges import Failures, Ranges

NO_CHECKSUM = -1

_LONGEST_READ = 8 << 20  # longer runs are shared among threads
_FILE_THREADS, _REMOTE_THREADS = 16, 8
# With short tasks, one window is whole before much of the next is read. Small files share a task's cost.
_FILE_TASK_BYTES, _SMALL_FILES_TASK_BYTES = 4 << 20, 16 << 20
# A task makes its requests side by side, and then waits. Large ones need less Python a byte.
_REMOTE_TASK_BYTES, _MOST_TASK_READS = 128 << 20, 1024
_OTHER_THREADS, _OTHER_TASK_BYTES = 32, 1 << 20  # for what takes a core, such as inflating
_FEW_READS = 32
_SLACK = 1024  # for a read function that fetches headers too, as for a remote zip


@dataclass(frozen=True)
class _Plan:
    """Read i covers the ranges `rows[first[i]:first[i + 1]]`, and goes to `positions[i]` in the buffer."""

    reads: Ranges
    rows: Ints
    first: Ints
    positions: Ints  # followed by the end of the last


@dataclass(frozen=True)
class Reading:
    spans: Spans  # valid once `wait` has returned
    tasks: list[Future[Failures]]
    checksums: Ints  # each range's CRC-32, where that has still to be checked

    def wait(self) -> Failures:
        return {key: reason for task in self.tasks for key, reason in task.result().items()}


def _plan(ranges: Ranges, rows: Ints, position: int, slack: int = 0) -> _Plan:
    rows = rows[np.lexsort((ranges.offsets[rows], ranges.file[rows]))]
    own = ranges.part(rows)
    if not len(rows):
        return _Plan(own, rows, np.zeros(1, np.int64), np.array([position]))
    runs, run = own.merged()
    piece = (own.offsets - runs.offsets[run]) // _LONGEST_READ
    first = np.flatnonzero((np.diff(run, prepend=-1) != 0) | (np.diff(piece, prepend=-1) != 0))
    sizes = np.maximum.reduceat(own.offsets + own.sizes, first) - own.offsets[first]
    room = np.maximum(sizes, np.add.reduceat(own.sizes, first))  # which is more where they are unpacked
    reads = Ranges(ranges.files, own.file[first], own.offsets[first], sizes)
    return _Plan(reads, rows, np.append(first, len(rows)), position + bounds_of(room + slack))


class LongReads(Closing):
    """Local files are read straight into the buffer, and the rest by their own read functions."""

    def __init__(self, turn: contextlib.AbstractContextManager[None]) -> None:
        self._turn = turn
        self._files = Threads(_FILE_THREADS, "gdsio-long-read")
        self._remote = Threads(_REMOTE_THREADS, "gdsio-long-read")
        self._others = Threads(_OTHER_THREADS, "gdsio-long-read")

    def start(self, ranges: Ranges, allocate: Callable[[int], Bytes]) -> Reading:
        """Queue the reads, behind those that were started before."""
        is_checked = ranges.read_by(checked_reads.read)
        is_plain = is_checked | ranges.read_by(posix_reads.read)
        has_bytes = ranges.sizes > 0  # an empty range, as for a label in the catalog, would part a run
        plain = _plan(ranges, np.flatnonzero(is_plain & has_bytes), 0)
        others = _plan(ranges, np.flatnonzero(~is_plain & has_bytes), plain.positions[-1], _SLACK)
        spans = Spans(allocate(int(others.positions[-1])), np.zeros(len(ranges), np.int64), ranges.sizes)
        shifts = np.repeat(plain.positions[:-1] - plain.reads.offsets, np.diff(plain.first))
        spans.offsets[plain.rows] = ranges.offsets[plain.rows] + shifts

        tasks: list[Future[Failures]] = []
        are_small = plain.reads.sizes.sum() * _FEW_READS < len(plain.reads) * _SMALL_FILES_TASK_BYTES
        for part in split_by_weight(
            plain.reads.sizes, _SMALL_FILES_TASK_BYTES if are_small else _FILE_TASK_BYTES
        ):
            arguments = plain.reads.part(part), spans.buffer, plain.positions[part]
            tasks.append(self._files.submit(self._read_files, *arguments))
        is_remote = any(file.access for file in ranges.files)
        pool, most = (self._remote, _REMOTE_TASK_BYTES) if is_remote else (self._others, _OTHER_TASK_BYTES)
        for part in split_by_weight(others.reads.sizes, most, _MOST_TASK_READS):
            rows = others.rows[others.first[part.start] : others.first[part.stop]]
            room = slice(others.positions[part.start], others.positions[part.stop])
            tasks.append(pool.submit(_read_others, ranges, rows, spans, room))
        assert ranges.details is not None
        return Reading(spans, tasks, np.where(is_checked, ranges.details & 0xFFFFFFFF, NO_CHECKSUM))

    def _read_files(self, reads: Ranges, buffer: Bytes, positions: Ints) -> Failures:
        if len(reads) <= _FEW_READS:
            return posix_reads.read_into(reads, buffer, positions)
        with self._turn:
            return read_small(reads, buffer, positions)

    def stop(self) -> None:
        for pool in (self._files, self._remote, self._others):
            pool.stop()

    def close(self) -> None:
        self.stop()
        for pool in (self._files, self._remote, self._others):
            pool.close()


def _read_others(ranges: Ranges, rows: Ints, spans: Spans, room: slice) -> Failures:
    found, failures = ranges.read_rows(rows, target := spans.buffer[room])
    if len(found.buffer) <= len(target):
        target[: len(found.buffer)] = found.buffer  # NumPy skips this if they are the same memory
        spans.offsets[rows] = room.start + found.offsets
    else:  # the function read more than it was asked for
        join_into(target, [view.data for view in found.views()])
        spans.offsets[rows] = room.start + bounds_of(found.sizes)[:-1]
    return failures
