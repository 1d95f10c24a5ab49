"""Host buffers for batches, used again once nothing refers to them.

The C library gives large blocks back to the kernel, which then has to clear them for the next batch.
"""

import contextlib
import weakref
from collections import deque

import numpy as np

from gdsio._util.columns import Bytes

_SIZES = range(4 << 20, 128 << 20)
_free = deque[Bytes](maxlen=4)
_releases = 0


def recycled(nbytes: int) -> Bytes:
    """Like `np.empty`. The memory comes back when the array and all its views are gone."""
    if int(nbytes) not in _SIZES:
        return np.empty(nbytes, np.uint8)
    memory = None
    with contextlib.suppress(IndexError):
        memory = _free.pop()
    if memory is None or not nbytes <= len(memory) <= 2 * nbytes:
        memory = np.empty(nbytes + nbytes // 8, np.uint8)  # the next batch may be larger
    buffer = np.frombuffer(memory.data, np.uint8, nbytes)  # a slice's views would refer to `memory` itself
    weakref.finalize(buffer, _give_back, memory, _releases)
    return buffer


def _give_back(memory: Bytes, releases: int) -> None:
    if releases == _releases:
        _free.append(memory)


def release_unused() -> None:
    """Free the idle buffers now, and those in use when they are dropped."""
    global _releases
    _releases += 1
    _free.clear()
