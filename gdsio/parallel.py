"""Worker processes and ordered, bounded work on threads."""

import contextlib
import multiprocessing
import os
import re
import signal
import sys
import threading
import time
import warnings
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import BrokenExecutor, Future
from multiprocessing.util import Finalize
from typing import Any, Protocol, Self, TypeVar

from gdsio.errors import MachineError

Item = TypeVar("Item")
Result = TypeVar("Result")

_WORKER_ENVIRONMENT = {
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "LOKY_MAX_MEMORY_LEAK_SIZE": "1e15",  # or loky takes one large photo for a leak, and warns
}
BEFORE_QUEUES_CLOSE = 100  # among the things that multiprocessing does at exit
_is_worker = False
_this_thread = threading.local()


class Submitter(Protocol):
    def submit(self, function: Callable[..., Result], /, *args: Any) -> Future[Result]: ...


class Turns:
    """Lets one thread at a time run its bookkeeping, while the others wait for a GPU or a disk.

    NumPy and CuPy give up the GIL in nearly every call. With several threads ready to run, each call then
    becomes a thread switch that costs more than the call. Under this lock there is nobody to switch to.
    Only gdsio's own threads take it: Ctrl-C on the caller's could leave it held.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()

    def __enter__(self) -> None:
        self._lock.acquire()
        _this_thread.turns = self

    def __exit__(self, *_: object) -> None:
        _this_thread.turns = None
        self._lock.release()


@contextlib.contextmanager
def waiting() -> Iterator[None]:
    """Give up this thread's turn, if it has one. Whatever blocks belongs in here."""
    turns = getattr(_this_thread, "turns", None)
    if turns:
        turns.__exit__()
    try:
        yield
    finally:
        if turns:
            turns.__enter__()


def usable_cores() -> int:
    """The cores that this process may use, after CPU affinity and container quotas."""
    import loky

    return int(loky.cpu_count())


def in_worker() -> bool:
    """Whether this process is gdsio's own, so that process-wide settings are ours to change."""
    return _is_worker


def exit_with_parent(parent: int) -> None:
    """End this process soon after `parent` is gone, even by kill -9.

    PR_SET_PDEATHSIG would not do: it fires when the thread that started us ends.
    """

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.1)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def _become_worker(parent: int) -> None:
    global _is_worker
    _is_worker = True
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the whole group; the parent decides
    warnings.simplefilter("ignore")
    exit_with_parent(parent)


def _start_trackers() -> None:
    """Start the processes that tidy up after a kill, told not to complain of it.

    Left to start with the first worker, they would also undo `_ctrl_c_held`.
    """
    from multiprocessing import resource_tracker

    from loky.backend import resource_tracker as loky_tracker

    sys.warnoptions.append(quiet := "ignore:resource_tracker:UserWarning")
    try:
        resource_tracker.ensure_running()
        loky_tracker.ensure_running()
    finally:
        sys.warnoptions.remove(quiet)


@contextlib.contextmanager
def _ctrl_c_held() -> Iterator[None]:
    """A worker inherits this, so Ctrl-C cannot make it print a traceback while it is still starting."""
    before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


class ProcessPool:
    """Fresh interpreters that never import `__main__`, started when the first task arrives.

    With `workers=0`, or inside a daemonic process (a DataLoader worker), tasks run in the caller.
    """

    def __init__(self, workers: int) -> None:
        self.workers = 0 if multiprocessing.current_process().daemon else workers
        self._executor: Any = None
        self._closed = False
        self._lock = threading.Lock()

    def submit(self, function: Callable[..., Result], /, *args: Any) -> Future[Result]:
        if not self.workers:
            return _run_now(function, *args)
        with self._lock:
            if self._closed:
                raise MachineError("the worker processes were stopped")
            try:
                self._executor = self._executor or self._start()
                with _ctrl_c_held():
                    future: Future[Result] = self._executor.submit(function, *args)
            except BrokenExecutor as error:
                raise _worker_died(error) from error
            return future

    def _start(self) -> Any:
        from loky import ProcessPoolExecutor

        _start_trackers()
        executor = ProcessPoolExecutor(
            self.workers, initializer=_become_worker, initargs=(os.getpid(),), env=_WORKER_ENVIRONMENT
        )
        # Also at exit: a multiprocessing child would wait for ever for workers that nobody closed.
        self._kill = Finalize(
            None, executor.shutdown, kwargs={"kill_workers": True}, exitpriority=BEFORE_QUEUES_CLOSE
        )
        return executor

    def close(self) -> None:
        """Kill the workers. Whoever waits for a task gets an error."""
        with self._lock:
            executor, self._executor, self._closed = self._executor, None, True
        if executor is not None:
            self._kill()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _run_now(function: Callable[..., Result], *args: Any) -> Future[Result]:
    future: Future[Result] = Future()
    try:
        future.set_result(function(*args))
    except Exception as error:
        future.set_exception(error)
    return future


def _worker_died(error: BaseException) -> MachineError:
    detail = (
        f" ({cause[0]})" if (cause := re.search(r"SIG[A-Z]+", str(error).partition("exit codes")[2])) else ""
    )
    return MachineError(f"a worker process died{detail}: it crashed, or was killed for lack of memory")


def result_of(future: Future[Result]) -> Result:
    """`future.result()`, with a dead worker reported as a fault of the machine."""
    try:
        with contextlib.nullcontext() if future.done() else waiting():
            return future.result()
    except BrokenExecutor as error:
        raise _worker_died(error) from error


def in_order(futures: Iterable[Future[Result]], ahead: int) -> Generator[Result, None, None]:
    """The results of lazily submitted tasks, with at most `ahead` submitted and not yet handed over.

    Tasks that are left when the caller stops are ended by closing their pool.
    """
    pending: deque[Future[Result]] = deque()
    for future in futures:
        pending.append(future)
        del future  # it would keep its result alive after the caller has dropped it
        if len(pending) >= ahead:
            yield result_of(pending.popleft())
    while pending:
        yield result_of(pending.popleft())


def looking_ahead(items: Iterable[Item], count: int) -> Iterator[Item]:
    """`items`, each made `count` places before it is asked for."""
    made: deque[Item] = deque()
    for item in items:
        made.append(item)
        del item
        if len(made) > count:
            yield made.popleft()
    while made:
        yield made.popleft()


def ordered_map(
    pool: Submitter, function: Callable[[Item], Result], items: Iterable[Item], ahead: int
) -> Generator[Result, None, None]:
    return in_order((pool.submit(function, item) for item in items), ahead)
