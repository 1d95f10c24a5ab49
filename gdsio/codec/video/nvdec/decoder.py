"""A session on a thread of its own, which is abandoned if the driver never returns."""

import contextlib
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from queue import SimpleQueue
from typing import Any

from gdsio._util import processes
from gdsio._util.threads import Result, start_daemon
from gdsio.codec.video.nvdec.declined import STOPPED, Declined
from gdsio.codec.video.nvdec.job import Job
from gdsio.codec.video.nvdec.library import Format
from gdsio.codec.video.nvdec.session import Frames, Session
from gdsio.cuda.buffers import PinnedPool
from gdsio.cuda.stream import Stream
from gdsio.errors import MachineError, first_line

_TICK_SECONDS = 0.1
_MOST_RESIZES = 1000  # each makes the library create CUDA events, which it frees only with the decoder


class Stalled(Declined):
    """NVDEC made no progress for as long as a CPU worker may take."""


class Decoder:
    """For one caller at a time. Whatever goes wrong raises Declined."""

    def __init__(self, device: int, pinned: PinnedPool, format: Format, most_size: tuple[int, int]) -> None:
        self.format, self.most_size = format, most_size
        self._stream = Stream(device, pinned)
        self._session: Session | None = None
        self._calls: SimpleQueue[tuple[Callable[[], Any], Future[Any]] | None] = SimpleQueue()
        self._is_stopped = self._has_stalled = False
        self._thread = start_daemon(self._serve, "gdsio-nvdec")

    def frames(self, job: Job) -> Iterator[Frames]:
        """Each group is ready for any stream, and valid until the next is asked for."""
        groups = self._frames(job)
        while (frames := self._call(lambda: next(groups, None))) is not None:
            yield frames

    def _frames(self, job: Job) -> Iterator[Frames]:
        if self._session and self._session.resizes >= _MOST_RESIZES:
            self._session = None
        self._session = self._session or Session(self._stream, self.format, self.most_size)
        yield from self._session.frames(job)

    def _call(self, function: Callable[[], Result]) -> Result:
        future: Future[Result] = Future()
        self._calls.put((function, future))
        seen, ticks = 0, 0  # not the clock, which runs on while a job is suspended
        while not wait([future], _TICK_SECONDS).done:
            done = session.packets_done if (session := self._session) else 0
            seen, ticks = done, ticks + 1 if done == seen else 0
            self._has_stalled = ticks * _TICK_SECONDS > processes.STALL_SECONDS
            if self._has_stalled:
                raise Stalled(f"any more clips, since it hung for {processes.STALL_SECONDS:g} s")
            if self._is_stopped:
                raise Declined(STOPPED)
        return future.result()

    def _serve(self) -> None:
        while call := self._calls.get():
            self._answer(*call)
            del call  # it holds a clip's packets
        with contextlib.suppress(MachineError), self._stream:
            self._session = None
            self._stream.free_unused()
            self._stream.free_when_dropped()

    def _answer(self, function: Callable[[], Any], future: Future[Any]) -> None:
        """An error is passed on without its traceback, which would keep the session alive."""
        try:
            with self._stream:
                result = function()
        except Declined as error:
            future.set_exception(type(error)(str(error)))
        except Exception as error:  # the library's own exceptions have no common base
            future.set_exception(Declined(f"clips on which it fails ({first_line(error)})"))
        else:
            future.set_result(result)

    def stop(self) -> None:
        """Any thread may call this. The clip under way is declined, and the decoder is freed."""
        self._is_stopped = True
        if session := self._session:
            session.is_stopped = True
        self._calls.put(None)

    def close(self, deadline: float) -> None:
        """Waits for it to be freed, until `time.monotonic()` reaches the deadline."""
        self.stop()
        self._thread.join(0 if self._has_stalled else deadline - time.monotonic())
