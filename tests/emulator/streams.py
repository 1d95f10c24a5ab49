"""Streams that run their work as late as CUDA allows, so that a missing wait gives a wrong result.

Work stays queued until its stream, an event behind it or the device is waited for.
"""

import itertools
import os
import threading
import weakref
from collections import deque

IMMEDIATE = bool(os.environ.get("GDSIO_EMULATE_IMMEDIATE"))
_running = threading.RLock()  # kernels share static memory, so only one runs at a time
_busy = set()
_handles = itertools.count()
_by_handle = weakref.WeakValueDictionary()


class _Entered(threading.local):
    def __init__(self):
        self.streams = []


_entered = _Entered()


def _release(function, *arguments):
    function(*arguments)


class Stream:
    """Always non-blocking: it does not wait for the default stream, nor that for it."""

    def __init__(self, non_blocking=True):
        self.ptr, self._queue = next(_handles), deque()
        _by_handle[self.ptr] = self

    def __enter__(self):
        _entered.streams.append(self)
        return self

    def __exit__(self, *_):
        _entered.streams.pop()

    def submit(self, function, *arguments):
        if IMMEDIATE:
            with _running:
                function(*arguments)
        else:
            self._queue.append((function, arguments))  # finalisers come here too, so it takes no lock
            _busy.add(self)

    def release(self, function, *arguments):
        """Queue the freeing of memory, which runs with the work before it: nobody may wait for it again."""
        self.submit(_release, function, *arguments)

    def run_until(self, reached):
        with _running:
            try:
                while self._queue and (not reached.is_set() or self._queue[0][0] is _release):
                    function, arguments = self._queue.popleft()
                    function(*arguments)
            finally:
                _busy.discard(self)
                if self._queue:
                    _busy.add(self)

    @property
    def done(self):
        return self not in _busy

    def record(self, event=None):
        event = event or Event()
        event.record(self)
        return event

    def wait_event(self, event):
        self.submit(event.stream.run_until, event.reached)  # recording it again does not move this wait

    def synchronize(self):
        self.record().synchronize()


Stream.null = Stream()


class Event:
    def __init__(self, block=False, disable_timing=False):
        self.stream, self.reached = Stream.null, threading.Event()
        self.ptr = next(_handles)
        _by_handle[self.ptr] = self
        self.reached.set()

    def record(self, stream=None):
        self.stream, self.reached = stream or current(), threading.Event()
        self.stream.submit(self.reached.set)

    @property
    def done(self):
        return self.reached.is_set()

    def synchronize(self):
        self.stream.run_until(self.reached)


def current():
    return _entered.streams[-1] if _entered.streams else Stream.null


def from_handle(handle):
    return _by_handle[handle]


def busy():
    return _busy.copy()


def synchronize_device():
    for stream in busy():
        stream.synchronize()


def record_context(_context, handle):
    """cuCtxRecordEvent."""
    behind_all = Stream()
    for stream in busy():
        behind_all.wait_event(stream.record())
    _by_handle[handle.value].record(behind_all)
    return 0


def keep_for_queued_work(memory):
    """Hold a reference to `memory` until everything that is queued now has run."""
    for stream in busy():
        stream.release(id, memory)
