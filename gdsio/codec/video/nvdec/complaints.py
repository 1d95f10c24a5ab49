"""Notices when NVDEC has concealed an error, which PyNvVideoCodec tells only by a line on C's stdout.

That stream, which Python itself does not write to, is given a line buffer that we can see into. Any line
counts, whoever printed it: a false alarm only sends the clips under way to the CPU.
"""

import ctypes
import functools
import threading

_LINE_BUFFERED = 1
_BUFFER_BYTES = 4093  # an odd size, which tells it from any other buffer

_lock = threading.Lock()
_count = 0


@functools.cache
def _libc_and_buffer() -> tuple[ctypes.CDLL, "ctypes._Pointer[ctypes.c_ubyte]"]:
    libc = ctypes.CDLL(None)
    libc.calloc.restype = ctypes.POINTER(ctypes.c_ubyte)
    return libc, libc.calloc(_BUFFER_BYTES, 1)  # never freed, since C flushes it after Python has ended


def count() -> int:
    """A number that has grown since an earlier call if anything was, or may have been, printed since."""
    global _count
    with _lock:
        libc, buffer = _libc_and_buffer()
        stdout = ctypes.c_void_p.in_dll(libc, "stdout")
        libc.flockfile(stdout)
        try:
            libc.fflush(stdout)
            was_replaced = libc["__fbufsize"](stdout) != _BUFFER_BYTES
            _count, buffer[0] = _count + bool(buffer[0] or was_replaced), 0
            libc.setvbuf(stdout, buffer, _LINE_BUFFERED, ctypes.c_size_t(_BUFFER_BYTES))
        finally:
            libc.funlockfile(stdout)
        return _count
