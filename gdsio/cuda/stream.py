"""A CUDA stream with its own memory pool: all that a stage needs to work on a GPU.

Synchronisation: leaving `with stream:` waits for the stream. A stage passes a buffer on, or drops one
that another stream allocated, only after such a wait. So no buffer is read before it is written or reused
while it is read. Buffers that a stream allocated for itself can be dropped at any time. After `detach`, that
wait is the `Queued`'s, and the stream is free for another thread meanwhile.
"""

import contextlib
import math
import os
import sys
import weakref
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from types import TracebackType
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike, NDArray

from gdsio._util.columns import Array, Bytes, round_up
from gdsio._util.threads import in_pool_thread, waiting
from gdsio.cuda import driver
from gdsio.cuda.buffers import PinnedPool
from gdsio.cuda.forks import kept_in_children
from gdsio.errors import GpuMemoryError, MachineError, first_line

Dimensions = int | tuple[int, ...]
_STAGING_BYTES, _STAGING_ALIGNMENT = 2 << 20, 64
_INTEGER = (int, np.integer)
_OUT_OF_MEMORY = ("cudaErrorMemoryAllocation", "CUDA_ERROR_OUT_OF_MEMORY")


def address(array: Array) -> int:
    """Where a GPU array starts, for the pointers in a kernel's tables."""
    return int(array.data.ptr)


@contextlib.contextmanager
def cuda_errors() -> Iterator[None]:
    """Report CuPy's errors as faults of the machine."""
    try:
        yield
    except Exception as error:
        if not type(error).__module__.startswith("cupy"):
            raise
        cause = first_line(error)
        if isinstance(error, MemoryError) or any(name in cause for name in _OUT_OF_MEMORY):
            raise GpuMemoryError(f"the GPU is out of memory: {cause}") from error
        raise MachineError(f"CUDA failed: {cause}") from error


@contextlib.contextmanager
def on_device(index: int) -> Iterator[None]:
    """Make one GPU current, and restore the device of a user's thread that may be using CUDA.

    Restoring it on every thread would create a needless context on GPU 0.
    """
    from cupy import cuda

    before = cuda.runtime.getDevice()
    is_users = bool(before or index) and not in_pool_thread()
    had_context = is_users and cuda.driver.ctxGetCurrent()
    with cuda_errors():
        cuda.runtime.setDevice(index)
        try:
            yield
        finally:
            if had_context and before != index:
                cuda.runtime.setDevice(before)
            elif is_users and not had_context and "torch" in sys.modules:
                _back_to_first_gpu()


def _back_to_first_gpu() -> None:
    """Where torch puts a tensor on a thread that has no context."""
    from cupy import cuda

    first = driver.query().cards[0]
    if first.exclusive and not first.has_context:  # a context there would fail, or shut out its own rank
        cuda.driver.ctxSetCurrent(0)
    else:
        cuda.runtime.setDevice(0)


def _free(pool: Any, device: int, owner_pid: int) -> None:
    if os.getpid() == owner_pid:  # a forked child cannot use CUDA
        with contextlib.suppress(MachineError), on_device(device):
            pool.free_all_blocks()


def _as_tuple(dimensions: Dimensions) -> tuple[int, ...]:
    return tuple(map(int, dimensions)) if isinstance(dimensions, tuple) else (int(dimensions),)


@dataclass(eq=False)
class Queued:
    """A stream's work up to an event, and the host memory that it uses."""

    device: int
    event: Any
    buffers: list[Any] = field(default_factory=list)

    def wait(self) -> None:
        with waiting(), on_device(self.device):
            if self.event:
                self.event.synchronize()
            self.event, self.buffers = None, []


class Stream:
    """Used by one thread at a time, inside `with`. Its pool grows by `allocate`, if that is given."""

    def __init__(
        self, device: int, pinned: PinnedPool | None = None, allocate: Callable[[int], Any] | None = None
    ) -> None:
        import cupy

        self._cupy = cupy
        self.device = device
        self.pinned = pinned or PinnedPool()
        with on_device(device):
            self._stream = cupy.cuda.Stream(non_blocking=True)
            self._done = cupy.cuda.Event(block=True, disable_timing=True)  # waits without spinning
        self._pool = cupy.cuda.MemoryPool(
            allocate and (lambda size: cupy.cuda.MemoryPointer(allocate(size), 0))
        )
        self._in_flight: list[NDArray[Any]] = []
        self._staging: Bytes | None = None
        self._staging_address = self._staged = 0
        self._entered: list[contextlib.ExitStack] = []
        self._is_detached = False
        kept_in_children(self)

    def __enter__(self) -> Self:
        with contextlib.ExitStack() as stack:
            stack.enter_context(on_device(self.device))
            stack.enter_context(self._stream)
            stack.callback(self._leave)
            self._entered.append(stack.pop_all())
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        self._entered.pop().__exit__(kind, error, trace)

    def _leave(self) -> None:
        if self._is_detached:
            self._is_detached = False
        else:
            self.synchronize()

    def mark(self) -> Queued:
        """The work so far."""
        event = self._cupy.cuda.Event(block=True, disable_timing=True)
        event.record(self._stream)
        return kept_in_children(Queued(self.device, event))

    def detach(self) -> Queued:
        """Let `with` end without a wait. It must be the last call there."""
        queued = self.mark()
        queued.buffers, self._in_flight = [*self._in_flight, self._staging], []
        self._staging, self._staged, self._is_detached = None, 0, True
        return queued

    @property
    def handle(self) -> int:
        return int(self._stream.ptr)

    def synchronize(self) -> None:
        if not self._stream.done:
            self._done.record(self._stream)
            with waiting():
                self._done.synchronize()
        self._in_flight.clear()
        self._staged = 0

    def empty(self, shape: Dimensions, dtype: DTypeLike = np.uint8) -> Array:
        """An uninitialised array, aligned to 256 bytes. A structured dtype gives flat uint8."""
        shape, kind = _as_tuple(shape), np.dtype(dtype)
        nbytes = math.prod(shape) * kind.itemsize
        if kind.names:
            shape, kind = (nbytes,), np.dtype(np.uint8)
        try:
            return self._cupy.ndarray(shape, kind, self._pool.malloc(max(nbytes, 1)))
        except Exception:
            with cuda_errors():  # entered only now, because it costs as much as the allocation
                raise

    def zeros(self, shape: Dimensions, dtype: DTypeLike = np.uint8) -> Array:
        array = self.empty(shape, dtype)
        self.clear(array)
        return array

    def clear(self, array: Array) -> None:
        if array.nbytes:
            array.data.memset_async(0, array.nbytes, self._stream)

    def upload(self, host: NDArray[Any]) -> Array:
        """A copy on the GPU. `host` must not change until the stream has been waited for."""
        array = self.empty(host.shape, host.dtype)
        self.copy(array, host)
        return array

    def copy(self, target: Array, source: Array) -> None:
        """Copy the bytes of a host or GPU array to the start of a contiguous GPU array."""
        if not source.nbytes:
            return
        if not isinstance(source, np.ndarray):
            target.data.copy_from_device_async(source.data, source.nbytes, self._stream)
            return
        if self._staged + source.nbytes <= _STAGING_BYTES:
            target.data.copy_from_host_async(self._stage(source), source.nbytes, self._stream)
            return
        self._in_flight.append(source := np.ascontiguousarray(source))
        with waiting():
            target.data.copy_from_host_async(source.ctypes.data, source.nbytes, self._stream)

    def _stage(self, source: NDArray[Any]) -> int:
        """The address of a pinned copy, valid until the next `synchronize`. Pageable memory would block."""
        if self._staging is None:
            self._staging = self.pinned.take(_STAGING_BYTES)
            self._staging_address = self._staging.ctypes.data
        start = self._staged
        self._staged += round_up(source.nbytes, _STAGING_ALIGNMENT)
        self._staging.data[start : start + source.nbytes] = source.ravel().view(np.uint8).data
        return self._staging_address + start

    def download(
        self, array: Array, dtype: DTypeLike | None = None, into: Bytes | None = None
    ) -> NDArray[Any]:
        """A contiguous GPU array as a flat host array of its own dtype or of `dtype`. Waits for it."""
        host = self.start_download(array, into)
        self.synchronize()
        return host.view(dtype or array.dtype)

    def start_download(self, array: Array, into: Bytes | None = None) -> Bytes:
        """The array's bytes, which arrive by the next `synchronize`."""
        host = self.pinned.take(array.nbytes) if into is None else into[: array.nbytes]
        if array.nbytes:
            array.data.copy_to_host_async(host.ctypes.data, array.nbytes, self._stream)
            self._in_flight.append(host)
        return host

    def launch(self, kernel: Any, blocks: Dimensions, threads: Dimensions, *arguments: Any) -> None:
        """Queue a kernel. Arguments are GPU arrays, integers, or host arrays, which are uploaded first."""
        grid = _as_tuple(blocks)
        if all(grid):
            passed = tuple(map(self._argument, arguments))
            kernel(grid, _as_tuple(threads), passed, stream=self._stream)

    def _argument(self, value: Any) -> Any:
        if isinstance(value, np.ndarray):
            return self.upload(value)
        return np.int64(value) if isinstance(value, _INTEGER) else value

    def reserve(self, nbytes: int) -> None:
        """Preallocate one large block for the pool to split, so that it never fragments."""
        with contextlib.suppress(GpuMemoryError):
            self.empty(nbytes)

    def free_unused(self) -> None:
        """Give the pool's idle memory back to the driver."""
        self._pool.free_all_blocks()

    def free_when_dropped(self) -> None:
        """For memory that a traceback still uses. CuPy never frees the blocks of a pool that it drops."""
        if self.held_bytes:
            weakref.finalize(self, _free, self._pool, self.device, os.getpid()).atexit = False

    @property
    def held_bytes(self) -> int:
        return int(self._pool.total_bytes())
