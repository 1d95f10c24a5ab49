"""Shares clips between NVDEC and spare cores, which give the same frames."""

import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import CancelledError, Future
from typing import Any

from gdsio._util.threads import Closing, Result, Threads
from gdsio.errors import MachineError

_SMOOTHING = 0.1
_FIRST_GUESS = 2.0  # how many times as long a core takes, until both have been timed
_FORGETTING = 0.998  # of the cores' time, for each clip of NVDEC's, so that they are tried again


def _cancel(future: Future[Any]) -> None:
    """`Future.cancel` would not wake a `wait`."""
    if not future.done():
        future.set_exception(CancelledError())


class Backlog(Closing):
    """NVDEC's threads take the oldest clip. A spare core takes the newest, if it would finish it sooner.

    So cores stay free while NVDEC keeps up, and a batch does not wait for a slow one.
    """

    def __init__(self, decoders: int, spare_cores: int) -> None:
        self._counts = {True: decoders, False: spare_cores}  # by whether they use NVDEC
        self._running = {True: 0, False: 0}
        self._seconds: dict[bool, float] = {}  # for a clip, lately
        self._waiting: deque[tuple[Callable[[bool], Any], Future[Any]]] = deque()
        self._threads = Threads(decoders + spare_cores, "gdsio-clip")
        self._lock, self._is_stopped = threading.Lock(), False

    def submit(self, decode: Callable[[bool], Result]) -> Future[Result]:
        """`decode` is told whether to try NVDEC."""
        future: Future[Result] = Future()
        with self._lock:
            if self._is_stopped:
                raise CancelledError
            self._waiting.append((decode, future))
            self._start_more()
        return future

    def _start_more(self) -> None:
        for on_gpu, take in ((True, self._waiting.popleft), (False, self._waiting.pop)):
            least = 1 if on_gpu else self._worth_a_core()
            while self._running[on_gpu] < self._counts[on_gpu] and len(self._waiting) >= least:
                self._start(on_gpu, *take())

    def _start(self, on_gpu: bool, decode: Callable[[bool], Any], future: Future[Any]) -> None:
        try:
            task = self._threads.submit(self._run, on_gpu, decode, future)
        except MachineError as error:
            future.set_exception(error)
        else:
            self._running[on_gpu] += 1
            task.add_done_callback(lambda _: _cancel(future))  # closing drops a task that has not begun

    def _worth_a_core(self) -> float:
        """How many clips must be waiting for the last to be done sooner by a core."""
        ratio = self._seconds[False] / self._seconds[True] if len(self._seconds) == 2 else _FIRST_GUESS
        return max((ratio - 1) * self._counts[True], 1)

    def _run(self, on_gpu: bool, decode: Callable[[bool], Any], future: Future[Any]) -> None:
        started = time.perf_counter()
        try:
            future.set_result(decode(on_gpu))
        except BaseException as error:
            future.set_exception(error)
        seconds = time.perf_counter() - started
        with self._lock:
            usual = self._seconds.get(on_gpu, seconds)
            self._seconds[on_gpu] = usual + _SMOOTHING * (seconds - usual)
            if on_gpu and False in self._seconds:
                self._seconds[False] *= _FORGETTING
            self._running[on_gpu] -= 1
            self._start_more()

    def stop(self) -> None:
        """Fail the clips that have not begun."""
        with self._lock:
            self._is_stopped = True
            while self._waiting:
                _cancel(self._waiting.pop()[1])

    def close(self) -> None:
        self.stop()
        self._threads.close()
