"""Linux's calls that `os` lacks, either in every Python or in conda's, which is built for an old libc."""

import ctypes
import os
from io import FileIO

RWF_NOWAIT, F_GET_SEALS = 8, 1034
_MFD_CLOEXEC = 1
_libc = ctypes.CDLL(None, use_errno=True)


def syscall(*words: int) -> int:
    """Negative after an error, which `ctypes.get_errno` gives."""
    return int(_libc.syscall(*map(ctypes.c_long, words)))


def _checked(result: int) -> int:
    if result < 0:
        raise OSError(code := ctypes.get_errno(), os.strerror(code))
    return result


def memory_file(name: str) -> FileIO:
    """An empty, anonymous file, which needs no room in /dev/shm."""
    return FileIO(_checked(_libc.memfd_create(name.encode(), _MFD_CLOEXEC)))


def read_byte_now(descriptor: int, offset: int) -> int:
    """How many bytes a read of one gives. Raises BlockingIOError if it would wait for the disk."""
    byte = ctypes.c_char()
    vector = (ctypes.c_size_t * 2)(ctypes.addressof(byte), 1)
    return _checked(_libc.preadv2(descriptor, vector, 1, ctypes.c_long(offset), RWF_NOWAIT))


def trim_heap() -> None:
    """Give the C library's free memory back to the kernel."""
    _libc.malloc_trim(ctypes.c_size_t(0))
