"""kvikio for the emulated GPU."""

import contextlib
import os
import types

from gdsio._util import threads
from tests.emulator import cupy

transfers = []  # (through cuFile, "read" or "write", buffer address, size, file offset)


def host_view(array):
    return array._host if isinstance(array, cupy.ndarray) else array


_settings = {"num_threads": 1, "compat_mode": "AUTO"}


def _set(name, value):
    restore = contextlib.ExitStack()
    restore.callback(_settings.__setitem__, name, _settings[name])
    _settings[name] = value
    return restore


def _may_block():
    assert not getattr(threads._this_thread, "turn_lock", None), "kvikio blocks, so call it in `waiting()`"


class CuFile:
    def __init__(self, path, flags):
        _may_block()
        self._descriptor = os.open(path, os.O_RDONLY if flags == "r" else os.O_RDWR)
        self._through_cufile = _settings["compat_mode"] == "OFF"

    def pread(self, buffer, size, offset, task_size):
        return self._transfer("read", os.preadv, buffer, size, offset)

    def pwrite(self, buffer, size, offset, task_size):
        return self._transfer("write", os.pwritev, buffer, size, offset)

    def _transfer(self, verb, call, buffer, size, offset):
        _may_block()  # the real one waits for the default stream

        def get():
            _may_block()
            view = host_view(buffer)
            through_cufile = self._through_cufile and view is not buffer
            transfers.append((through_cufile, verb, view.ctypes.data, size, offset))
            try:
                return call(self._descriptor, [view], offset)
            except OSError as error:
                raise RuntimeError(f"POSIX error on p{verb}: {error.strerror}") from None

        return types.SimpleNamespace(get=get)

    def close(self):
        os.close(self._descriptor)


kvikio = types.SimpleNamespace(
    __path__=[],
    CuFile=CuFile,
    CompatMode=types.SimpleNamespace(ON="ON", OFF="OFF"),
    cufile_driver=types.SimpleNamespace(driver_open=lambda: None, driver_close=lambda: None),
    defaults=types.SimpleNamespace(get=_settings.get, set=_set),
)
