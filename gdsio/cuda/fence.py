"""An event behind all the work that is queued on a GPU, on streams that only the program knows.

Making one breaks a CUDA graph capture on any thread, so only the program's own thread may do it.
"""

import ctypes
import functools
from typing import Any

from gdsio.errors import MachineError


@functools.cache
def _record_context() -> Any:
    """None on drivers before CUDA 12.5."""
    return getattr(ctypes.CDLL("libcuda.so.1"), "cuCtxRecordEvent", None)


def record_fence() -> Any:
    """For the current GPU. On an older driver it waits for that work."""
    from cupy import cuda

    event = cuda.Event(block=True, disable_timing=True)
    if not (record := _record_context()):
        cuda.runtime.deviceSynchronize()
    elif status := record(ctypes.c_void_p(cuda.driver.ctxGetCurrent()), ctypes.c_void_p(event.ptr)):
        raise MachineError(f"CUDA failed: cuCtxRecordEvent gave error {status}")
    return event
