"""Thread pools, and ordered maps with bounded prefetch over threads or processes."""

import abc
import contextlib
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from typing import Any, Protocol, Self, TypeVar

from gdsio.errors import MachineError

Item = TypeVar("Item")
Result = TypeVar("Result")

# Ctrl-C that comes just before a wait does not end it, and is raised only when Python next runs.
SIGNAL_SECONDS = 0.1
_this_thread = threading.local()


def in_pool_thread() -> bool:
    """Whether this thread belongs to a `Threads` pool, and so runs none of the user's code."""
    return getattr(_this_thread, "in_pool", False)


def start_daemon(function: Callable[[], None], name: str) -> threading.Thread:
    """A pool thread that the interpreter does not wait for, for native code that may never return."""

    def run() -> None:
        _this_thread.in_pool = True
        function()

    thread = threading.Thread(target=run, name=name, daemon=True)
    try:
        thread.start()
    except RuntimeError as error:
        raise MachineError(f"cannot start a thread: {error}") from error
    return thread


class Submitter(Protocol):
    def submit(self, function: Callable[..., Result], /, *args: Any) -> Future[Result]: ...


class Closing(abc.ABC):
    """Closes itself at the end of `with`."""

    @abc.abstractmethod
    def close(self) -> None: ...

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class Threads(Closing):
    """A pool whose `close` waits for every task.

    Ctrl-C can make the standard pool lose track of a thread that it is starting, which would then go on
    using what its owner frees.
    """

    def __init__(self, count: int, name: str) -> None:
        self._pool = ThreadPoolExecutor(count, name, lambda: setattr(_this_thread, "in_pool", True))
        self._running, self._stopped = 0, False
        self._changed = threading.Condition()

    def submit(self, function: Callable[..., Result], /, *args: Any) -> Future[Result]:
        try:
            return self._pool.submit(self._run, function, *args)
        except RuntimeError as error:
            if self._stopped:
                raise
            raise MachineError(f"cannot start a thread: {error}") from error

    def _run(self, function: Callable[..., Result], *args: Any) -> Result:
        with self._changed:
            if self._stopped:
                raise CancelledError
            self._running += 1
        try:
            return function(*args)
        finally:
            with self._changed:
                self._running -= 1
                self._changed.notify_all()

    def stop(self) -> None:
        """Start no more tasks."""
        self._stopped = True
        self._pool.shutdown(wait=False, cancel_futures=True)

    def close(self) -> None:
        self.stop()
        self._pool.shutdown()
        with self._changed:
            self._changed.wait_for(lambda: not self._running)


class TurnLock:
    """Lets one thread at a time run Python code, while the others wait for a GPU or a disk.

    NumPy and CuPy give up the GIL in nearly every call. With several threads ready to run, each call then
    becomes a thread switch that costs more than the call. Under this lock there is nobody to switch to.
    Only gdsio's own threads take it: Ctrl-C on the caller's could leave it held.
    """

    def __init__(self, while_blocked: Callable[[], AbstractContextManager[None]] = nullcontext) -> None:
        self._lock, self._while_blocked = threading.Lock(), while_blocked

    def __enter__(self) -> None:
        if not self._lock.acquire(blocking=False):
            with self._while_blocked():
                self._lock.acquire()
        _this_thread.turn_lock = self

    def __exit__(self, *_: object) -> None:
        _this_thread.turn_lock = None
        self._lock.release()


@contextlib.contextmanager
def waiting() -> Iterator[None]:
    """Release this thread's `TurnLock`, if it holds one, around a blocking call."""
    lock = getattr(_this_thread, "turn_lock", None)
    if lock:
        lock.__exit__()
    try:
        yield
    finally:
        if lock:
            lock.__enter__()


def acquire(semaphore: threading.Semaphore) -> None:
    """`semaphore.acquire()`, without holding a `TurnLock` while it blocks."""
    if not semaphore.acquire(blocking=False):
        with waiting():
            semaphore.acquire()


def result_of(future: Future[Result]) -> Result:
    """`future.result()`, without holding a `TurnLock` while it blocks."""
    with nullcontext() if future.done() else waiting():
        while not in_pool_thread() and not future.done():
            with contextlib.suppress(TimeoutError):
                future.exception(SIGNAL_SECONDS)
        return future.result()


def in_order(
    futures: Iterable[Future[Result]],
    ahead: int,
    most_ahead: Callable[[], int] = lambda: 0,
    *,
    eager: bool = False,
) -> Generator[Result, None, None]:
    """The results of lazily submitted tasks, with at most `ahead` submitted and not yet handed over.

    That grows towards `most_ahead()` whenever the caller would have to wait for a result after the first.
    With `eager`, results that are ready are handed over before the next task is submitted.
    Tasks that are left when the caller stops are ended by closing their pool.
    """
    pending: deque[Future[Result]] = deque()
    has_begun = False
    for future in futures:
        pending.append(future)
        del future  # it would keep its result alive after the caller has dropped it
        if has_begun and len(pending) == ahead < most_ahead() and not pending[0].done():
            ahead += 1
        while pending and (len(pending) >= ahead or (eager and pending[0].done())):
            has_begun = True
            yield result_of(pending.popleft())
    while pending:
        yield result_of(pending.popleft())


def prefetched(items: Iterable[Item], count: int) -> Iterator[Item]:
    """`items`, with `count` more always taken from the iterable in advance."""
    queue: deque[Item] = deque()
    for item in items:
        queue.append(item)
        del item
        if len(queue) > count:
            yield queue.popleft()
    while queue:
        yield queue.popleft()


def ordered_map(
    pool: Submitter, function: Callable[[Item], Result], items: Iterable[Item], ahead: int
) -> Generator[Result, None, None]:
    return in_order((pool.submit(function, item) for item in items), ahead)
