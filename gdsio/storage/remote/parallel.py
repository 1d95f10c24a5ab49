"""Keeping many requests in flight, and giving up on them.

A call into obstore cannot be interrupted, and in an outage its retries last for minutes. So requests are
made on daemon threads, which a caller that is stopped or gets Ctrl-C can leave behind.
"""

import atexit
import functools
import os
import queue
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from typing import Any

from gdsio._util.threads import Item, Result, waiting
from gdsio.errors import MachineError
from gdsio.storage.remote.access import Access

# In a process, besides one for each caller. A thread holds a whole reply, whose memory malloc then keeps.
IN_FLIGHT, LONG_IN_FLIGHT = 64, 32

_POLL_SECONDS, _EXIT_SECONDS = 0.1, 1
_this_thread = threading.local()


class _DaemonPool:
    """The standard pool's threads are joined at exit."""

    def __init__(self, most: int | None) -> None:
        self._tasks = queue.SimpleQueue[tuple[Future[Any], Callable[[], Any]]]()
        self._most, self._lock, self._threads = most, threading.Lock(), 0
        self.unfinished = 0

    def submit(self, function: Callable[[], Result]) -> Future[Result]:
        with self._lock:
            if self.unfinished >= self._threads and self._threads != self._most:
                try:
                    threading.Thread(target=self._serve, name="gdsio-request", daemon=True).start()
                except RuntimeError as error:
                    raise MachineError(f"cannot start a thread: {error}") from error
                self._threads += 1
            self.unfinished += 1
            self._tasks.put((future := Future[Result](), function))
        return future

    def _serve(self) -> None:
        _this_thread.makes_requests = True
        while True:
            _run(*self._tasks.get())
            with self._lock:
                self.unfinished -= 1


def _run(future: Future[Result], function: Callable[[], Result]) -> None:
    if future.set_running_or_notify_cancel():
        try:
            future.set_result(function())
        except BaseException as error:
            future.set_exception(error)


@functools.cache
def _pools(pid: int) -> tuple[_DaemonPool, _DaemonPool, _DaemonPool]:
    """One with a thread for every caller, and two that they share. A forked process needs its own."""
    return _DaemonPool(None), _DaemonPool(IN_FLIGHT), _DaemonPool(LONG_IN_FLIGHT)


@atexit.register
def _let_requests_finish() -> None:
    deadline = time.monotonic() + _EXIT_SECONDS
    while any(pool.unfinished for pool in _pools(os.getpid())) and time.monotonic() < deadline:
        time.sleep(0.01)


def _result(task: Future[Result], access: Access) -> Result:
    while not task.done():
        access.refuse_if_stopped()
        try:
            task.exception(_POLL_SECONDS)
        except TimeoutError:
            continue
    return task.result()


def run_one(request: Callable[[], Result], access: Access) -> Result:
    """`request()`, unless `access` is stopped first."""
    access.refuse_if_stopped()
    if getattr(_this_thread, "makes_requests", False):
        return request()
    with waiting():
        return _result(_pools(os.getpid())[0].submit(request), access)


def run_all(
    request: Callable[[Item], None], items: Iterable[Item], access: Access, *, are_long: bool = False
) -> None:
    """Call `request` for every item. After an error no more are started.

    Each caller has a thread of its own besides the shared ones. Otherwise, when a store is down, it would
    wait for the retries of all the callers before it.
    """
    if not (left := deque(items)):
        return

    def work() -> None:
        try:
            while True:
                try:
                    item = left.popleft()
                except IndexError:
                    return
                request(item)
        finally:
            left.clear()

    _, for_short, for_long = _pools(os.getpid())
    pool, most = (for_long, LONG_IN_FLIGHT) if are_long else (for_short, IN_FLIGHT)
    try:
        with waiting():
            helpers = [pool.submit(work) for _ in range(min(len(left) - 1, most))]
            run_one(work, access)
            for task in [task for task in helpers if not task.cancel()]:
                _result(task, access)
    finally:
        left.clear()
