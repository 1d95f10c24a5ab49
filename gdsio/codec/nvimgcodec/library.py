"""Loading nvImageCodec."""

import ctypes
import functools
import importlib.machinery
import importlib.util
import os
from typing import Any

_PACKAGE = "nvidia.nvimgcodec"
_SERIES = (0, 9)  # c_api.py mirrors this series' structs
_PROPERTIES_TAG = 1


class _Properties(ctypes.Structure):
    _fields_ = (
        ("struct_type", ctypes.c_int),
        ("struct_size", ctypes.c_size_t),
        ("struct_next", ctypes.c_void_p),
        ("version", ctypes.c_uint32),
        ("runtime_version", ctypes.c_uint32),
    )


@functools.cache
def load() -> None:
    """The C library, by way of the extension module that links to it. This makes no CUDA context."""
    package = importlib.util.find_spec(_PACKAGE)
    folders = package.submodule_search_locations if package else None
    if not (extension := importlib.machinery.PathFinder.find_spec("nvimgcodec_impl", folders or [])):
        raise ModuleNotFoundError(f"No module named '{_PACKAGE}'", name=_PACKAGE)
    properties = _Properties(_PROPERTIES_TAG, ctypes.sizeof(_Properties))
    ctypes.CDLL(extension.origin).nvimgcodecGetProperties(ctypes.byref(properties))
    if (series := divmod(properties.version // 100, 10)) != _SERIES:
        raise ImportError("nvImageCodec is version {}.{}, and gdsio needs {}.{}".format(*series, *_SERIES))


def python_module() -> Any:
    """Only for encoding, since its import takes a second on a GPU. We report its failures ourselves."""
    load()
    os.environ.setdefault("PYNVIMGCODEC_VERBOSITY", "0")
    return importlib.import_module(_PACKAGE)
