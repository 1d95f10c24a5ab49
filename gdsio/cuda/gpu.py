"""One GPU's streams and buffers, shared by the threads of a pipeline."""

import contextlib
import functools
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any

from gdsio._util.columns import Array, Bytes, Spans
from gdsio._util.threads import waiting
from gdsio.cuda.buffers import GpuPool, PinnedPool
from gdsio.cuda.quota import Quota, QuotaError
from gdsio.cuda.stream import Stream, cuda_errors, on_device
from gdsio.errors import GpuMemoryError, MachineError

# Batches further down the pipeline free their memory as they finish, so a full GPU is worth a short wait.
_PATIENCE_SECONDS = (0.0, 0.05, 0.2, 1.0, 0.0)
_MOST_IDLE_BYTES = 16 << 20  # in a stream that has no workspace


class Gpu:
    """With `most_bytes`, a stream keeps to its workspace, and everything else shares that many bytes."""

    def __init__(self, index: int, most_bytes: int | None = None) -> None:
        import cupy

        self.index = index
        self._quota = Quota(most_bytes) if most_bytes else None
        self.pinned = PinnedPool()
        self._between_stages = GpuPool(quota=self._quota)
        self._for_callers = GpuPool(for_caller=True, quota=self._quota)
        self._pinned_for_callers = PinnedPool(for_caller=True)
        self._streams: list[tuple[int, Stream]] = []  # with their workspaces
        self._idle: dict[int | None, list[Stream]] = defaultdict(list)  # by lane
        self._lock = threading.Lock()
        with on_device(index):
            self.free_bytes = int(cupy.cuda.runtime.memGetInfo()[0])

    @contextlib.contextmanager
    def stream(self, workspace: int = 0, lane: int | None = None) -> Iterator[Stream]:
        """Lend an entered stream, whose pool holds about `workspace` bytes between uses.

        A `lane` always gets the same stream, though its workspace grows.
        """
        with self._lock:
            idle = self._idle[lane]
            if not idle:
                idle.append(Stream(self.index, self.pinned, self._allocator(workspace)))
                self._streams.append((workspace, idle[0]))
            stream = idle.pop()
        try:
            with stream:
                if not workspace <= stream.held_bytes <= workspace * 1.1 + _MOST_IDLE_BYTES:
                    stream.free_unused()
                    stream.reserve(workspace)
                yield stream
        finally:
            with self._lock:
                idle.append(stream)

    def _allocator(self, workspace: int) -> Callable[[int], Any] | None:
        if not self._quota:
            return None
        if workspace:  # where it is full, the work is split
            return Quota(workspace).allocate
        return functools.partial(self._retry, self._quota.allocate)

    def buffer(self, nbytes: int, *, for_caller: bool = False) -> Array:
        """An aligned buffer that may outlive the current stream's work. Call it inside `stream()`."""
        return self._retry((self._for_callers if for_caller else self._between_stages).take, int(nbytes))

    def upload(self, stream: Stream, spans: Spans, *, for_caller: bool = False) -> Spans:
        """`spans` on the GPU: as they are, or copied into a `buffer`."""
        if not spans.on_host:
            return spans
        stream.copy(buffer := self.buffer(spans.buffer.nbytes, for_caller=for_caller), spans.buffer)
        return Spans(buffer, spans.offsets, spans.sizes)

    def _retry(self, allocate: Callable[[int], Any], nbytes: int) -> Any:
        for seconds in _PATIENCE_SECONDS:
            try:
                with cuda_errors():
                    return allocate(nbytes)
            except GpuMemoryError as error:
                by_quota = isinstance(error, QuotaError)
            with waiting():
                time.sleep(seconds)
            self.free_unused(workspaces=not by_quota)
        # Not a GpuMemoryError: what must be kept takes the same room however the work is split.
        if by_quota:
            raise MachineError(
                f"gpu_memory has no room for another {nbytes >> 20} MiB; raise it, use smaller batches, "
                "or keep fewer of them"
            )
        raise MachineError(
            f"the GPU has no room for another {nbytes >> 20} MiB; see what nvidia-smi says is using it"
        )

    def host_buffer(self, nbytes: int, *, for_caller: bool = False) -> Bytes:
        return (self._pinned_for_callers if for_caller else self.pinned).take(int(nbytes))

    def reclaim(self) -> None:
        """Let other threads use the memory that the caller has dropped. Call it on the caller's thread."""
        for pool in (self._for_callers, self._pinned_for_callers):
            if pool.returned:
                with on_device(self.index):
                    pool.fence_returned()

    def free_unused(self, *, workspaces: bool = True) -> None:
        with on_device(self.index):
            self._between_stages.clear()
            self._for_callers.clear()
            for workspace, stream in self._streams:
                if workspaces or not workspace:
                    stream.free_unused()

    def close(self) -> None:
        # After a CUDA error even freeing fails, and that must not hide the error itself.
        with contextlib.suppress(MachineError), on_device(self.index):
            self.free_unused()
            for _, stream in self._streams:
                stream.free_when_dropped()
            self._streams.clear()
            self._idle.clear()
            self.pinned.clear()
            self._pinned_for_callers.clear()
