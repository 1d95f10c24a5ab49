"""Reused pools of the large buffers that pass from one stage, or one program, to the next."""

import contextlib
import threading
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from gdsio._util.columns import Array, Bytes, round_up
from gdsio._util.threads import Item, in_pool_thread, waiting
from gdsio.cuda.fence import record_fence
from gdsio.cuda.forks import kept_in_children
from gdsio.cuda.quota import Quota

ALIGNMENT = 4096  # what GDS needs for a transfer to go direct
_SMALLEST = 1 << 16
# A block serves requests down to this share of its size, so that small tables do not hold large blocks.
_MOST_WASTE = 3.0
LEAST_WASTE = 1.25  # what rounding a new block's size can add


@dataclass(frozen=True, eq=False)
class _Block:
    size: int
    memory: Any


@dataclass(frozen=True, eq=False)
class _Fenced:
    event: Any
    blocks: list[_Block]


class _Pool:
    """A block returns when the last view of its buffer is dropped.

    A pool `for_caller` lends to the program, which may drop a buffer while kernels that read it are still
    queued. Its blocks are used again only behind a fence.
    """

    def __init__(self, for_caller: bool = False, waste: float = _MOST_WASTE) -> None:
        self._for_caller, self._waste = for_caller, waste
        self._idle: list[_Block] = []
        self.returned: deque[_Block] = deque()  # finalisers can run anywhere, so they take no lock
        self._fenced: deque[_Fenced] = deque()
        self._lock, self._collecting = threading.Lock(), threading.Lock()

    def _block(self, nbytes: int, allocate: Callable[[int], Any]) -> _Block:
        wanted = max(nbytes, _SMALLEST)
        if block := (self._pop_fenced if self._for_caller else self._pop_returned)(wanted):
            return block
        size = round_up(wanted, 1 << (wanted.bit_length() - 3))  # the next batch may be a little larger
        with waiting():
            # The new block replaces a smaller one, so that the pool does not creep.
            self._pop(wanted / self._waste, wanted)
            return kept_in_children(_Block(size, allocate(size)))

    def _pop(self, least: float, most: float, more: Iterable[_Block] = ()) -> _Block | None:
        with self._lock:
            self._idle += more
            fitting = (block for block in self._idle if least <= block.size <= most)
            block = min(fitting, key=lambda block: block.size, default=None)
            if block:
                self._idle.remove(block)
        return block

    def _pop_returned(self, wanted: int) -> _Block | None:
        return self._pop(wanted, wanted * self._waste, _drained(self.returned))

    def _pop_fenced(self, wanted: int) -> _Block | None:
        if block := self._pop(wanted, wanted * self._waste):
            return block
        if not in_pool_thread():
            self.fence_returned()
        # Under one lock with the waits, or another thread would find nothing meanwhile, and allocate.
        with waiting(), self._collecting:
            block, fenced = self._pop(wanted, wanted * self._waste), _drained(self._fenced)
            while not block and (oldest := next(fenced, None)):
                oldest.event.synchronize()
                block = self._pop(wanted, wanted * self._waste, oldest.blocks)
        return block

    def fence_returned(self) -> None:
        """Call it on the program's thread, with the pool's GPU current."""
        if blocks := list(_drained(self.returned)):
            self._fenced.append(kept_in_children(_Fenced(record_fence(), blocks)))

    def _return_with(self, owner: object, block: _Block) -> None:
        pool = weakref.ref(self)  # a buffer that outlives its pool must not keep the other blocks
        weakref.finalize(owner, _give_back, pool, block).atexit = False

    def clear(self) -> None:
        """Free every block that is not in use. That needs no fence: the driver waits for queued work."""
        self.returned.clear()
        self._fenced.clear()
        with self._lock:
            self._idle.clear()


def _drained(queue: deque[Item]) -> Iterator[Item]:
    """Other threads may add to it, and take from it, meanwhile."""
    with contextlib.suppress(IndexError):
        while True:
            yield queue.popleft()


def _give_back(reference: "weakref.ref[_Pool]", block: _Block) -> None:
    if pool := reference():
        pool.returned.append(block)


def _page_locked(nbytes: int) -> Any:
    from cupy import cuda

    return cuda.PinnedMemoryPointer(cuda.PinnedMemory(nbytes), 0)


def pin(nbytes: int) -> Bytes:
    """Page-locked host memory, which costs about a second per GiB to make."""
    return np.frombuffer(_page_locked(nbytes), np.uint8, nbytes)


class PinnedPool(_Pool):
    """Page-locked host memory, for any stream."""

    def take(self, nbytes: int) -> Bytes:
        block = self._block(nbytes, _page_locked)
        array = np.frombuffer(block.memory, np.uint8, nbytes)
        self._return_with(array, block)
        return array


class _Owner:
    """The owner of a GPU array, whose end tells the pool that the array is gone."""


class GpuPool(_Pool):
    """Memory on the current GPU, for any stream."""

    def __init__(self, for_caller: bool = False, quota: Quota | None = None) -> None:
        super().__init__(for_caller, LEAST_WASTE if quota else _MOST_WASTE)
        self._quota = quota

    def take(self, nbytes: int) -> Array:
        import cupy

        allocate = self._quota.allocate if self._quota else cupy.cuda.Memory
        block, owner = self._block(nbytes + ALIGNMENT, allocate), _Owner()
        self._return_with(owner, block)
        start = round_up(block.memory.ptr, ALIGNMENT)
        memory = cupy.cuda.UnownedMemory(start, max(nbytes, 1), owner, block.memory.device_id)
        return cupy.ndarray((nbytes,), np.uint8, cupy.cuda.MemoryPointer(memory, 0))
