"""Many reads in one system call, by Linux's io_submit, so that the GIL is given up once and not for each."""

import ctypes
import errno
import os
import platform

import numpy as np

from gdsio._util.columns import Ints, Mask
from gdsio._util.linux import syscall
from gdsio.errors import MachineError

MOST_READS = 256  # in one call
_SETUP, _SUBMIT, _GET_EVENTS = {"x86_64": (206, 209, 208), "aarch64": (0, 2, 4)}.get(
    platform.machine(), (-1,) * 3
)
# struct iocb and struct io_event. The opcode for a read is zero.
_REQUEST = np.dtype(
    {
        "names": ["tag", "flags", "descriptor", "range"],
        "offsets": [0, 12, 20, 24],
        "formats": ["i8", "i4", "i4", "3i8"],
        "itemsize": 64,
    }
)
_EVENT = np.dtype({"names": ["tag", "result"], "offsets": [0, 16], "formats": ["i8", "i8"], "itemsize": 32})
_contexts: list[int] = []  # kept for the life of the process: destroying one takes tens of milliseconds
os.register_at_fork(after_in_child=_contexts.clear)


def read_many(descriptors: Ints, addresses: Ints, sizes: Ints, offsets: Ints, flags: int = 0) -> Mask:
    """Which reads got all their bytes. None does where the kernel forbids the call."""
    whole = np.zeros(len(sizes), bool)
    if not len(sizes) or not (context := _take_context()):
        return whole
    requests, events = np.zeros(len(sizes), _REQUEST), np.empty(len(sizes), _EVENT)
    requests["tag"], requests["descriptor"] = np.arange(len(sizes)), descriptors
    requests["flags"] = flags
    requests["range"] = np.stack([addresses, sizes, offsets], axis=1)
    pointers = requests.ctypes.data + _REQUEST.itemsize * np.arange(len(sizes))
    pointers_at, events_at, done = pointers.ctypes.data, events.ctypes.data, 0
    for start in range(0, len(sizes), MOST_READS):
        count = min(MOST_READS, len(sizes) - start)
        stop = done + max(0, syscall(_SUBMIT, context, count, pointers_at + pointers.itemsize * start))
        while left := stop - done:
            if (
                count := syscall(_GET_EVENTS, context, left, left, events_at + _EVENT.itemsize * done, 0)
            ) >= 0:
                done += count
            elif (cause := ctypes.get_errno()) != errno.EINTR:
                raise MachineError(f"cannot wait for reads: {os.strerror(cause)}")
    _contexts.append(context)
    tags = events["tag"][:done]
    whole[tags] = events["result"][:done] == sizes[tags]
    return whole


def _take_context() -> int:
    try:
        return _contexts.pop()
    except IndexError:
        context = ctypes.c_ulong()
        syscall(_SETUP, MOST_READS, ctypes.addressof(context))
        return context.value
