"""The `gdsio` program's entry and signals. Slow imports wait until Ctrl-C is handled."""

import contextlib
import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from typing import Any

from gdsio_cli.streams import protect_streams

_GRACE_SECONDS = 1.5


def _on_signals(handler: Callable[[int, object], None]) -> None:
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, handler)


def _announce(number: int) -> None:
    with contextlib.suppress(OSError):
        os.write(2, f"\ngdsio: stopped by {signal.Signals(number).name}\n".encode())


def _exit_now(number: int, _frame: object) -> None:
    """The handler during imports, when nothing needs cleaning up and raising could print a traceback."""
    _announce(number)
    os._exit(128 + number)


def _start_watchdog() -> None:
    """Force an exit soon after a signal, even if the main thread is blocked and never runs its handler."""
    signals, wakeup = os.pipe()
    os.set_blocking(wakeup, False)
    signal.set_wakeup_fd(wakeup)

    def watch() -> None:
        while (number := os.read(signals, 1)[0]) not in (signal.SIGINT, signal.SIGTERM):
            pass
        signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGURG)  # wakes it, to unwind
        time.sleep(_GRACE_SECONDS)
        os._exit(128 + number)

    signal.signal(signal.SIGURG, lambda *_: None)
    threading.Thread(target=watch, name="gdsio-watchdog", daemon=True).start()


def _stop(number: int, _frame: object) -> None:
    """Clean up and exit. A second signal exits at once, since a job is safe to kill at any moment."""
    _on_signals(lambda *_: os._exit(128 + number))
    _announce(number)
    raise SystemExit(128 + number)


def _unraisable(failure: Any) -> None:
    """Python ignores an exception in a finaliser, and the handler of a signal can run there."""
    if isinstance(failure.exc_value, SystemExit) and isinstance(failure.exc_value.code, int):
        os._exit(failure.exc_value.code)
    sys.__unraisablehook__(failure)


def run() -> None:
    _on_signals(_exit_now)
    protect_streams()
    _start_watchdog()
    from gdsio_cli.commands import dispatch

    sys.unraisablehook = _unraisable
    _on_signals(_stop)
    dispatch()


def __getattr__(name: str) -> Any:
    if name != "app":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from gdsio_cli.commands import app

    return app
