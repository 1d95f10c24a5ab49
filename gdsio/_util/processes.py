"""Worker processes that never outlive their parent, and whose death never hangs it.

Each worker has a socket of its own, so its death is an end of file. The pools of loky and the standard
library share one pipe, and wait for ever for the rest of a result if a worker dies while sending it.
"""

import contextlib
import faulthandler
import functools
import math
import multiprocessing
import os
import pickle
import signal
import subprocess
import sys
import threading
import time
import traceback
import warnings
from collections.abc import Callable
from concurrent.futures import Future
from multiprocessing.connection import Connection
from typing import Any

from gdsio._util.threads import Closing, Result, Threads
from gdsio.errors import MachineError, first_line

_WORKER_ENVIRONMENT = {
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    # Or glibc gives each image's memory back to the kernel, and the next image faults it in again.
    # These are the most that it would raise them to by itself.
    "MALLOC_MMAP_THRESHOLD_": str(32 << 20),
    "MALLOC_TRIM_THRESHOLD_": str(64 << 20),
}
_WORKER_PROGRAM = """
import sys
from multiprocessing.connection import Connection
connection = Connection(int(sys.argv[-1]))
sys.path[:], parent = connection.recv()
from gdsio._util.processes import serve
serve(connection, parent)
"""
STALL_SECONDS = 60.0
_TICK_SECONDS, _STALLED = 0.1, 75  # the second is an exit status
_CRASHES = (signal.SIGSEGV, signal.SIGBUS, signal.SIGABRT, signal.SIGFPE, signal.SIGILL)
_is_worker = False
_idle_ticks, _most_idle_ticks = 0.0, math.inf
_IMPORTED_IN = ""  # what relative entries of sys.path meant when they found this package
with contextlib.suppress(FileNotFoundError):
    _IMPORTED_IN = os.getcwd()

# A process forked during a worker's start would keep the worker's end of the socket open, and hide its death.
_starting = threading.Lock()
os.register_at_fork(
    before=_starting.acquire, after_in_parent=_starting.release, after_in_child=_starting.release
)


def usable_cores() -> int:
    """The cores that this process may use, after CPU affinity and container quotas."""
    import loky

    return int(loky.cpu_count())


def in_worker() -> bool:
    """Whether this process is gdsio's own, so that process-wide settings are ours to change."""
    return _is_worker


def note_progress() -> None:
    """Tell the watchdog of a guarded task that it is not stuck."""
    global _idle_ticks
    _idle_ticks = 0


def exit_with_parent(parent: int) -> None:
    """End this process soon after `parent` is gone, even by kill -9, or when a guarded task is stuck.

    PR_SET_PDEATHSIG would not do: it fires when the thread that started us ends.
    """

    def watch() -> None:
        global _idle_ticks
        while os.getppid() == parent:
            time.sleep(_TICK_SECONDS)
            _idle_ticks += 1  # not the clock, which runs on while a job is suspended
            if _idle_ticks > _most_idle_ticks:
                os._exit(_STALLED)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def serve(connection: Connection, parent: int) -> None:
    """A worker's main loop. It answers each task with a result, or with an error and its traceback."""
    global _is_worker
    _is_worker = True
    warnings.simplefilter("ignore")
    exit_with_parent(parent)
    try:
        while True:
            connection.send_bytes(_answer(connection.recv_bytes()))
    except (EOFError, ConnectionError):  # the parent is gone
        os._exit(0)


def _answer(task: bytes) -> bytes:
    try:
        return pickle.dumps((pickle.loads(task)(), None))
    except BaseException as error:
        return pickle.dumps((error, traceback.format_exc()))


def _guarded(seconds: float, function: Callable[..., Result], *args: Any) -> Result:
    global _idle_ticks, _most_idle_ticks
    _idle_ticks, _most_idle_ticks = -math.inf, seconds / _TICK_SECONDS
    faulthandler.disable()  # the caller reports a crash, in one line
    try:
        return function(*args)
    finally:
        _most_idle_ticks = math.inf
        faulthandler.enable()


class TaskCrash(Exception):
    """A guarded task crashed or hung, twice. The message says which."""


class ProcessPool(Closing):
    """Fresh interpreters that never import `__main__`, started as tasks arrive. A thread drives each.

    With `workers=0`, or inside a daemonic process (a DataLoader worker), tasks run in the caller.
    """

    def __init__(self, workers: int) -> None:
        self.workers = 0 if multiprocessing.current_process().daemon else workers
        self._threads = Threads(max(self.workers, 1), "gdsio-process")
        self._children: dict[int, tuple[subprocess.Popen[bytes], Connection]] = {}  # by driving thread
        self._failure: str | None = None  # once set, every task fails with it
        self._lock = threading.Lock()

    def submit(self, function: Callable[..., Result], /, *args: Any) -> Future[Result]:
        if not self.workers:
            return _run_now(function, *args)
        return self._submit(self._run, functools.partial(function, *args))

    def submit_guarded(self, function: Callable[..., Result], /, *args: Any) -> Future[Result]:
        """For native code that a bad file may crash or hang. That raises TaskCrash, and the pool lives on.

        Once the task has called `note_progress`, it must do so every STALL_SECONDS. With no workers, nothing
        guards it.
        """
        if not self.workers:
            return _run_now(function, *args)
        return self._submit(self._run_guarded, functools.partial(_guarded, STALL_SECONDS, function, *args))

    def _submit(self, run: Callable[[Callable[[], Any]], Any], task: Callable[[], Any]) -> Future[Any]:
        with self._lock:
            if self._failure:
                raise MachineError(self._failure)
            return self._threads.submit(run, task)

    def _run_guarded(self, task: Callable[[], Any]) -> Any:
        try:
            return self._run(task, is_guarded=True)
        except TaskCrash:  # an earlier task may have spoilt that worker, so only a fresh one can tell
            return self._run(task, is_guarded=True)

    def _run(self, task: Callable[[], Any], *, is_guarded: bool = False) -> Any:
        import loky

        request = pickle.dumps(loky.wrap_non_picklable_objects(task))  # cloudpickle, for closures
        process, connection = self._child_of_this_thread()
        try:
            connection.send_bytes(request)
            reply = connection.recv_bytes()
        except (EOFError, OSError, MemoryError):
            process.kill()
            code = process.wait()
            cause = next((f" ({known.name})" for known in signal.Signals if known == -code), "")
            if is_guarded and (code == _STALLED or -code in _CRASHES):
                with self._lock:
                    del self._children[threading.get_ident()]
                connection.close()
                raise TaskCrash(f"hung for {STALL_SECONDS:g} s" if code > 0 else f"crashed{cause}") from None
            self._kill(f"a worker process died{cause}: it crashed, or was killed for lack of memory")
            raise MachineError(self._failure) from None
        value, remote_traceback = pickle.loads(reply)
        if remote_traceback:
            raise value from RuntimeError(f"in a worker process:\n{remote_traceback}")
        return value

    def _child_of_this_thread(self) -> tuple[subprocess.Popen[bytes], Connection]:
        with self._lock:
            if self._failure:
                raise MachineError(self._failure)
            if (thread := threading.get_ident()) not in self._children:
                try:
                    self._children[thread] = _start_worker()
                except OSError as error:
                    raise MachineError(f"cannot start the worker processes: {first_line(error)}") from error
            return self._children[thread]

    def _kill(self, failure: str) -> None:
        with self._lock:
            self._failure = self._failure or failure
            children = list(self._children.values())
        for process, _ in children:
            process.kill()

    def close(self) -> None:
        """Kill the workers. Running tasks fail, and queued ones are cancelled."""
        self._kill("the worker processes were stopped")
        self._threads.close()
        for process, connection in self._children.values():
            process.wait()
            connection.close()


def _start_worker() -> tuple[subprocess.Popen[bytes], Connection]:
    # Ctrl-C reaches the whole process group, but only the parent should act. The worker inherits this mask.
    # SIGPIPE would end a program that has its default action, when this thread writes to a dead worker.
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT, signal.SIGPIPE])
    command = [sys.executable, "-P", "-X", "faulthandler", "-c", _WORKER_PROGRAM, "--process-name", "gdsio"]
    with _starting:
        _fill_closed_streams()
        ours, theirs = multiprocessing.Pipe()
        with theirs:
            fd = theirs.fileno()
            process = subprocess.Popen(
                [*command, str(fd)], pass_fds=[fd], env=os.environ | _WORKER_ENVIRONMENT
            )
    with contextlib.suppress(ConnectionError):  # the first task finds that it died
        ours.send(([os.path.join(_IMPORTED_IN, entry) for entry in map(str, sys.path)], os.getpid()))
    return process, ours


def _fill_closed_streams() -> None:
    """A socket with the number of a closed stream would receive what libraries print, amid the results."""
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(descriptor, True)
    os.close(descriptor)


def _run_now(function: Callable[..., Result], *args: Any) -> Future[Result]:
    future: Future[Result] = Future()
    try:
        future.set_result(function(*args))
    except Exception as error:
        future.set_exception(error)
    return future
