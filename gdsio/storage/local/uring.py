"""Opening, reading, checking and closing many files in one system call, by Linux's io_uring."""

import ctypes
import errno
import mmap
import os
import threading
import weakref
from typing import cast

import numpy as np

from gdsio._util.columns import Ints, Mask, Records
from gdsio._util.linux import syscall
from gdsio._util.threads import waiting
from gdsio.errors import MachineError
from gdsio.storage.local.posix_reads import OPEN_FLAGS
from gdsio.storage.ranges import Ranges

MOST_FILES = 1024  # in one call. They take slots of the ring, and none of the program's descriptors
_SETUP, _ENTER, _REGISTER = 425, 426, 427
_OPENAT, _READ, _STATX, _CLOSE = _STEPS = 18, 22, 21, 19
_IN_SLOT, _THEN, _IN_WORKER = 1, 8, 16  # IOSQE_FIXED_FILE, IOSQE_IO_HARDLINK and IOSQE_ASYNC
_ENTRIES = len(_STEPS) * MOST_FILES
_GET_EVENTS, _REQUESTS_OFFSET = 1, 0x10000000
_REGISTER_FILES, _REGISTER_MOST_WORKERS, _WORKERS = 2, 19, 4
_LINKED_FILES = 1 << 12  # a feature of Linux 5.17, which has all else that is used here
_AT_FDCWD, _MTIME_AND_SIZE = -100, 0x240


def _struct(size: int, /, **fields: tuple[int, str]) -> np.dtype[np.void]:
    offsets, formats = zip(*fields.values(), strict=True)
    return np.dtype({"names": list(fields), "offsets": offsets, "formats": formats, "itemsize": size})


# struct io_uring_params, with the places of the queues' heads, tails and entries in the mapping.
_PARAMETERS = _struct(
    120,
    results=(4, "u4"),
    features=(20, "u4"),
    submitted=(40, "2u4"),
    order=(64, "u4"),
    completed=(80, "2u4"),
    first_result=(100, "u4"),
)
_REQUEST = _struct(
    64,
    opcode=(0, "u1"),
    how=(1, "u1"),
    file=(4, "i4"),
    offset=(8, "i8"),
    address=(16, "i8"),
    size=(24, "u4"),
    flags=(28, "u4"),
    tag=(32, "i8"),
    slot=(44, "u4"),
)
_RESULT = _struct(16, tag=(0, "i8"), value=(8, "i4"))
_STATUS = _struct(256, size=(40, "i8"), seconds=(112, "i8"), nanoseconds=(120, "u4"))

_this_thread = threading.local()


class Ring:
    """For one thread."""

    def __init__(self, descriptor: int, parameters: np.void) -> None:
        self._descriptor = descriptor
        weakref.finalize(self, os.close, descriptor)
        order, first, results = (int(parameters[name]) for name in ("order", "first_result", "results"))
        queues = mmap.mmap(descriptor, max(order + 4 * _ENTRIES, first + _RESULT.itemsize * results))
        self._counters = memoryview(queues).cast("I")
        self._submitted, self._completed = (parameters[name] // 4 for name in ("submitted", "completed"))
        self._order = np.frombuffer(queues, np.uint32, _ENTRIES, order)
        self._results = np.frombuffer(queues, _RESULT, results, first)
        requests = mmap.mmap(descriptor, _REQUEST.itemsize * _ENTRIES, offset=_REQUESTS_OFFSET)
        self._requests = np.frombuffer(requests, _REQUEST).reshape(MOST_FILES, len(_STEPS))
        self._statuses = np.zeros(MOST_FILES, _STATUS)
        _fill_constant_fields(self._requests, self._statuses)

    def read(self, ranges: Ranges, addresses: Ints) -> Mask:
        """Says which ranges got all their bytes, from a file that is still as listed."""
        first, file, count = int(ranges.file.min()), ranges.file, len(ranges)
        paths, file_sizes, mtimes, *_ = zip(*ranges.files[first : file.max() + 1], strict=True)
        names, file = np.frombuffer(b"\0".join([b"", *paths, b""]), np.uint8), file - first
        opens, reads, checks, _ = self._requests[:count].T
        opens["address"] = checks["address"] = (names.ctypes.data + 1 + np.flatnonzero(names == 0))[file]
        reads["address"], reads["size"], reads["offset"] = addresses, ranges.sizes, ranges.offsets
        opened, moved, checked, _ = self._run(len(_STEPS) * count).reshape(count, -1).T
        found, listed = self._statuses[:count], np.array([file_sizes, mtimes])[:, file]
        is_unchanged = (found["size"] == listed[0]) & (
            found["seconds"] * 10**9 + found["nanoseconds"] == listed[1]
        )
        return np.asarray((opened == 0) & (moved == ranges.sizes) & (checked == 0) & is_unchanged)

    def _run(self, count: int) -> Ints:
        places = np.arange(count)
        self._order[(self._counters[self._submitted[1]] + places) % _ENTRIES] = places
        self._advance(self._submitted[1], count)
        with waiting():
            while self._length(self._completed) < count:
                status = syscall(
                    _ENTER, self._descriptor, self._length(self._submitted), count, _GET_EVENTS, 0, 0
                )
                if status < 0 and (cause := ctypes.get_errno()) not in (errno.EINTR, errno.EAGAIN):
                    raise MachineError(f"cannot wait for reads: {os.strerror(cause)}")
        results = self._results.take(
            self._counters[self._completed[0]] % len(self._results) + places, mode="wrap"
        )
        self._advance(self._completed[0], count)
        values = np.empty(count, np.int64)
        values[results["tag"]] = results["value"]
        return values

    def _advance(self, counter: int, count: int) -> None:
        self._counters[counter] = (self._counters[counter] + count) % 2**32

    def _length(self, queue: Ints) -> int:
        return int(self._counters[queue[1]] - self._counters[queue[0]]) % 2**32


def _fill_constant_fields(requests: Records, statuses: Records) -> None:
    """Each file's steps run in order, and all of them run even if one fails."""
    opens, reads, checks, closes = requests.T
    slots = np.arange(len(requests))
    requests["opcode"], requests["tag"] = _STEPS, np.arange(requests.size).reshape(requests.shape)
    requests["how"] = _THEN, _THEN | _IN_SLOT | _IN_WORKER, _THEN, 0
    opens["file"] = checks["file"] = _AT_FDCWD
    opens["flags"], opens["slot"], reads["file"], closes["slot"] = OPEN_FLAGS, slots + 1, slots, slots + 1
    checks["size"], checks["offset"] = _MTIME_AND_SIZE, statuses.ctypes.data + statuses.itemsize * slots


def thread_ring() -> Ring | None:
    """None where the kernel is too old or forbids it, as in most containers. It ends with its thread."""
    if not hasattr(_this_thread, "ring"):
        _this_thread.ring = _new_ring()
    return cast("Ring | None", _this_thread.ring)


def _new_ring() -> Ring | None:
    parameters, slots = np.zeros(1, _PARAMETERS), np.full(MOST_FILES, -1, np.int32)
    workers = np.full(2, _WORKERS, np.uint32)
    if (descriptor := syscall(_SETUP, _ENTRIES, parameters.ctypes.data)) < 0:
        return None
    if (
        parameters["features"][0] & _LINKED_FILES
        and not syscall(_REGISTER, descriptor, _REGISTER_FILES, slots.ctypes.data, len(slots))
        and not syscall(_REGISTER, descriptor, _REGISTER_MOST_WORKERS, workers.ctypes.data, len(workers))
    ):
        try:
            return Ring(descriptor, parameters[0])
        except OSError:  # no descriptor or memory is left to map it. Dropping it closes the ring
            return None
    os.close(descriptor)
    return None
