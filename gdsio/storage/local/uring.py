"""Opening, checking and closing many files in one system call each, by Linux's io_uring."""

import ctypes
import errno
import mmap
import os
import threading
import weakref
from collections.abc import Sequence
from typing import cast

import numpy as np

from gdsio._util.columns import Ints
from gdsio.errors import MachineError
from gdsio.storage.local.aio import syscall

MOST_FILES = 256  # in one call. More would give the program's own files numbers that `select` cannot take
_SETUP, _ENTER = 425, 426
_OPENAT, _CLOSE, _STATX = 18, 19, 21
_GET_EVENTS, _REQUESTS_OFFSET = 1, 0x10000000
_NATIVE_WORKERS = 1 << 9  # a feature of Linux 5.12, which has all else that is used here
_AT_FDCWD, _AT_EMPTY_PATH, _MTIME_AND_SIZE = -100, 0x1000, 0x240
_EMPTY_PATH = np.zeros(1, np.uint8)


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
    descriptor=(4, "i4"),
    target=(8, "i8"),
    path=(16, "i8"),
    mask=(24, "u4"),
    flags=(28, "u4"),
    tag=(32, "i8"),
)
_RESULT = _struct(16, tag=(0, "i8"), value=(8, "i4"))
_STATUS = _struct(256, size=(40, "i8"), seconds=(112, "i8"), nanoseconds=(120, "u4"))

_this_thread = threading.local()


class Ring:
    """For one thread. A result that is negative is an error."""

    def __init__(self, descriptor: int, parameters: np.void) -> None:
        self._descriptor = descriptor
        weakref.finalize(self, os.close, descriptor)
        order, first, results = (int(parameters[name]) for name in ("order", "first_result", "results"))
        queues = mmap.mmap(descriptor, max(order + 4 * MOST_FILES, first + _RESULT.itemsize * results))
        self._counters = memoryview(queues).cast("I")
        self._submitted, self._completed = (
            (parameters[name] // 4).tolist() for name in ("submitted", "completed")
        )
        self._order = np.frombuffer(queues, np.uint32, MOST_FILES, order)
        self._results = np.frombuffer(queues, _RESULT, results, first)
        requests = mmap.mmap(descriptor, _REQUEST.itemsize * MOST_FILES, offset=_REQUESTS_OFFSET)
        self._requests = np.frombuffer(requests, _REQUEST)

    def open(self, paths: Sequence[bytes], flags: int) -> Ints:
        names = np.frombuffer(b"\0".join([b"", *paths, b""]), np.uint8)
        starts = names.ctypes.data + np.flatnonzero(names == 0)[:-1] + 1
        assert len(starts) == len(paths), "a listed path holds no NUL"
        return self._run(
            len(paths), opcode=_OPENAT, descriptor=_AT_FDCWD, path=starts, flags=flags | os.O_CLOEXEC
        )

    def sizes_and_mtimes(self, descriptors: Ints) -> tuple[Ints, Ints]:
        statuses = np.zeros(len(descriptors), _STATUS)
        results = self._run(
            len(descriptors),
            opcode=_STATX,
            descriptor=descriptors,
            target=statuses.ctypes.data + _STATUS.itemsize * np.arange(len(descriptors)),
            path=_EMPTY_PATH.ctypes.data,
            mask=_MTIME_AND_SIZE,
            flags=_AT_EMPTY_PATH,
        )
        return np.where(results < 0, results, statuses["size"]), statuses["seconds"] * 10**9 + statuses[
            "nanoseconds"
        ]

    def close(self, descriptors: Ints) -> None:
        self._run(len(descriptors), opcode=_CLOSE, descriptor=descriptors)

    def _run(self, count: int, **columns: Ints | int) -> Ints:
        places, requests = np.arange(count), self._requests[:count]
        requests.view(np.uint8)[:] = 0
        for name, column in {"tag": places, **columns}.items():
            requests[name] = column
        self._order[(self._counters[self._submitted[1]] + places) % MOST_FILES] = places
        self._advance(self._submitted[1], count)
        while self._length(self._completed) < count:
            status = syscall(
                _ENTER, self._descriptor, self._length(self._submitted), count, _GET_EVENTS, 0, 0
            )
            if status < 0 and (cause := ctypes.get_errno()) not in (errno.EINTR, errno.EAGAIN):
                del _this_thread.ring
                raise MachineError(f"cannot wait for files to open: {os.strerror(cause)}")
        results = self._results[(self._counters[self._completed[0]] + places) % len(self._results)]
        self._advance(self._completed[0], count)
        values = np.empty(count, np.int64)
        values[results["tag"]] = results["value"]
        return values

    def _advance(self, counter: int, count: int) -> None:
        self._counters[counter] = (self._counters[counter] + count) % 2**32

    def _length(self, queue: list[int]) -> int:
        return (self._counters[queue[1]] - self._counters[queue[0]]) % 2**32


def thread_ring() -> Ring | None:
    """None where the kernel is too old or forbids it, as in most containers. It ends with its thread."""
    if not hasattr(_this_thread, "ring"):
        _this_thread.ring, parameters = None, np.zeros(1, _PARAMETERS)
        if (descriptor := syscall(_SETUP, MOST_FILES, parameters.ctypes.data)) >= 0:
            if parameters["features"][0] & _NATIVE_WORKERS:
                _this_thread.ring = Ring(descriptor, parameters[0])
            else:
                os.close(descriptor)
    return cast("Ring | None", _this_thread.ring)
