"""A reused pool of page-locked host buffers."""

import threading
import weakref
from collections import deque
from typing import Any

import numpy as np

from gdsio.columns import Bytes

_SMALLEST = 1 << 16
# A buffer serves requests down to this share of its size, so that small tables do not hold large buffers.
_MOST_WASTE = 16


class PinnedPool:
    """Pinning costs about a second per GiB, so a buffer returns here when its last view is dropped."""

    def __init__(self) -> None:
        self._idle: list[Any] = []
        self._returned: deque[Any] = deque()  # finalisers can run anywhere, so they take no lock
        self._lock = threading.Lock()

    def take(self, nbytes: int) -> Bytes:
        memory = self._reuse(nbytes) or _pin(nbytes)
        array = np.frombuffer(memory, np.uint8, nbytes)
        weakref.finalize(array, self._returned.append, memory).atexit = False
        return array

    def _reuse(self, nbytes: int) -> Any:
        wanted = max(nbytes, _SMALLEST)
        with self._lock:
            while self._returned:
                self._idle.append(self._returned.pop())
            self._idle.sort(key=lambda memory: memory.size())
            for position, memory in enumerate(self._idle):
                if wanted <= memory.size() <= wanted * _MOST_WASTE:
                    return self._idle.pop(position)
            # The new buffer replaces one that it can stand in for: the pool never outgrows its busiest hour.
            for position, memory in enumerate(self._idle):
                if wanted // _MOST_WASTE <= memory.size() < wanted:
                    del self._idle[position]
                    break
        return None

    def clear(self) -> None:
        with self._lock:
            self._idle.clear()
            self._returned.clear()


def _pin(nbytes: int) -> Any:
    import cupy

    step = max(_SMALLEST, 1 << max(nbytes.bit_length() - 3, 0))  # room to spare for the next, larger batch
    return cupy.cuda.PinnedMemoryPointer(cupy.cuda.PinnedMemory((nbytes // step + 1) * step), 0)
