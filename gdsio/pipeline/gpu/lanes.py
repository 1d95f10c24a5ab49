"""A lane is a CUDA stream with a workspace. Their number and size bound a pipeline's GPU memory."""

import contextlib
import threading
from collections.abc import Callable, Iterator

from gdsio._util.columns import Ints, round_up, split_evenly
from gdsio._util.threads import acquire
from gdsio.codec import nvimgcodec
from gdsio.cuda.gpu import Gpu
from gdsio.cuda.stream import Stream
from gdsio.errors import GpuMemoryError
from gdsio.pipeline.gpu.budget import LANES, MemoryBudget

# With three lanes, the batches in flight and the CUDA context, this stays under 8 GiB.
_MOST_WORKSPACE = 1536 << 20
_LEAST_WORKSPACE = 32 << 20
_WORKSPACES_IN_FREE_MEMORY = 16
_STEPS = 16  # in which a workspace grows, each of which waits for the GPU
_FULL, _SMALL_TABLES = 0.95, 16 << 20  # estimates of memory leave out small tables


class Lanes:
    def __init__(self, gpu: Gpu, budget: MemoryBudget | None = None) -> None:
        self.gpu, share = gpu, gpu.free_bytes // _WORKSPACES_IN_FREE_MEMORY
        self.workspace = min(_MOST_WORKSPACE, max(_LEAST_WORKSPACE, share))
        if budget:
            self.workspace = min(self.workspace, budget.workspace)
        self._is_fixed = bool(budget)
        self._free, self._queueing = threading.Semaphore(LANES), threading.Semaphore()
        self._idle, self._sizes, self._lock = list(range(LANES)), [0] * LANES, threading.Lock()

    @contextlib.contextmanager
    def acquire(self, needed: int | None = None) -> Iterator[Stream]:
        """The idle lane nearest in size. Its workspace grows to `needed` bytes, or by default to the most."""
        wanted = self.workspace if needed is None or self._is_fixed else self._in_steps(int(needed / _FULL))
        acquire(self._free)
        with self._lock:
            self._idle.remove(lane := min(self._idle, key=lambda each: abs(self._sizes[each] - wanted)))
        try:
            size = self._sizes[lane] = max(self._sizes[lane], wanted)
            with self.gpu.stream(size, lane) as stream:
                yield stream
                self._sizes[lane] = max(size, self._in_steps(stream.held_bytes - _SMALL_TABLES))
        finally:
            with self._lock:
                self._idle.append(lane)
            self._free.release()

    @contextlib.contextmanager
    def acquire_briefly(self, needed: int) -> Iterator[Stream]:
        """For work that is queued and then detached. Such batches take turns, and so share one workspace."""
        acquire(self._queueing)
        try:
            with self.acquire(needed) as stream:
                yield stream
        finally:
            self._queueing.release()

    def _in_steps(self, nbytes: int) -> int:
        return min(int(round_up(max(nbytes, 1), self.workspace // _STEPS)), self.workspace)

    def in_groups(self, weights: Ints, work: Callable[[slice], None]) -> None:
        """Do `work` on even runs that fit a workspace, and on smaller ones if memory still runs out."""
        most = int(self.workspace * _FULL)
        left = list(split_evenly(weights, most, nvimgcodec.MOST_IMAGES))[::-1]
        while left:
            group = left.pop()
            try:
                work(group)
                continue
            except GpuMemoryError:
                if group.stop - group.start == 1:
                    raise
            self.gpu.free_unused()  # outside the handler, whose traceback holds the failed attempt's buffers
            middle = (group.start + group.stop) // 2
            left += [slice(middle, group.stop), slice(group.start, middle)]
