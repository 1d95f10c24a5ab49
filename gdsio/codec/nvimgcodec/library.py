"""Loading nvImageCodec's C library.

Its Python module is not imported. That would make an instance of its own, which takes a second on a GPU.
"""

import ctypes
import functools
import importlib.machinery
import importlib.util
import threading
from typing import Any

import numpy as np

from gdsio.codec.nvimgcodec import structs
from gdsio.errors import MachineError

_PACKAGE = "nvidia.nvimgcodec"
_SERIES = (0, 9)  # whose structs are in structs.py
_starting = threading.Lock()


class Library:
    def __init__(self, path: str) -> None:
        self._slow, self._quick = ctypes.CDLL(path), ctypes.PyDLL(path)
        self._functions: dict[str, Any] = {}
        self.require("GetProperties", properties := structs.new(structs.PROPERTIES))
        if (series := divmod(int(properties["version"][0]) // 100, 10)) != _SERIES:
            raise ImportError(
                "nvImageCodec is version {}.{}, and gdsio needs {}.{}".format(*series, *_SERIES)
            )

    def quick(self, name: str, arguments: int) -> Any:
        """A function that takes words, and keeps the GIL."""
        if name not in self._functions:
            function = self._quick[f"nvimgcodec{name}"]
            function.argtypes = [ctypes.c_void_p] * arguments
            self._functions[name] = function
        return self._functions[name]

    def slow(self, name: str) -> Any:
        """A function that takes ctypes' own values, and releases the GIL."""
        return getattr(self._slow, f"nvimgcodec{name}")

    def call(self, name: str, *arguments: Any) -> int:
        """Its status. Arrays pass by address."""
        words = (value.ctypes.data if isinstance(value, np.ndarray) else value for value in arguments)
        return int(self.slow(name)(*map(ctypes.c_void_p, words)))

    def require(self, name: str, *arguments: Any) -> None:
        check(name, self.call(name, *arguments))


def check(name: str, status: int) -> None:
    if status:
        raise MachineError(f"nvImageCodec failed: {name} gave status {status}; run gdsio doctor")


def instance() -> int:
    """The first call loads the extensions, and makes a context on the current GPU."""
    with _starting:  # or two lanes could each make one
        return _instance()


@functools.cache
def _instance() -> int:
    handle = np.zeros(1, structs.POINTER)
    load().require("InstanceCreate", handle, structs.new(structs.INSTANCE, builtin=1, extensions=1))
    return int(handle[0])


@functools.cache
def load() -> Library:
    """Through the package's extension module, which links to the library. This makes no CUDA context."""
    package = importlib.util.find_spec(_PACKAGE)
    folders = package.submodule_search_locations if package else None
    module = importlib.machinery.PathFinder.find_spec("nvimgcodec_impl", folders or [])
    if not module or not module.origin:
        raise ModuleNotFoundError(f"No module named '{_PACKAGE}'", name=_PACKAGE)
    return Library(module.origin)
