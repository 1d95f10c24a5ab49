"""CUDA source files beside their callers, compiled on first use by NVRTC through CuPy."""

import functools
import re
import signal
import threading
from pathlib import Path
from typing import Any

import numpy as np

from gdsio._util.threads import waiting
from gdsio.cuda.forks import kept_in_children

# Fused multiply-add would round differently from the CPU libraries whose results we reproduce.
COMPILE_OPTIONS = ("--std=c++17", "--fmad=false")

_INCLUDE = re.compile(r'^#include "(.+)"$', re.MULTILINE)
# Not in a URL. It starts with plain text, which `re` finds many times faster, since it runs at import.
_COMMENT = re.compile(r"//(?<![^ \n]//).*")
_FIELD = re.compile(r"(?:const )?(\w+)(\*?) (.+)")
_SCALARS = {"double": "f8", "float": "f4"} | {
    f"{sign}{8 * size}": f"{sign}{size}" for sign in "iu" for size in (1, 2, 4, 8)
}


def read_source(path: Path, seen: set[Path] | None = None) -> str:
    """The file with each include pasted in once, so that CuPy's cache notices a changed header."""
    seen = set() if seen is None else seen
    if (path := path.resolve()) in seen:
        return ""
    seen.add(path)
    return _INCLUDE.sub(lambda match: read_source(path.parent / match[1], seen), path.read_text("utf-8"))


def restore_ctrl_c() -> None:
    """NVRTC puts Python's SIGINT handler back with SA_RESTART, so that Ctrl-C ends no wait for a lock."""
    signal.siginterrupt(signal.SIGINT, True)


class Kernels:
    """The kernels, structs and constants of the file `name`, which lies beside the Python file `beside`."""

    def __init__(self, beside: str, name: str) -> None:
        self._path = Path(beside).with_name(name)
        self._module: Any = None
        self._kernels: dict[str, Any] = {}
        self._lock = threading.Lock()
        kept_in_children(self)

    def __getitem__(self, kernel: str) -> Any:
        return self._kernels.get(kernel) or self._load(kernel)

    def _load(self, kernel: str) -> Any:
        import cupy

        with waiting(), self._lock:
            if self._module is None:
                self._module = cupy.RawModule(code=read_source(self._path), options=COMPILE_OPTIONS)
            function = self._module.get_function(kernel)
            restore_ctrl_c()
            return self._kernels.setdefault(kernel, function)

    @functools.cached_property
    def source(self) -> str:
        """With its includes, and without comments."""
        return _COMMENT.sub("", read_source(self._path))

    def constants(self, *names: str) -> list[int]:
        """The values of constants and enumerators that are defined by an integer literal."""
        return [
            int(re.findall(rf"{name}(?<!\w{name}) = (\w+)(?:[,;]|\s*\}})", self.source)[0], 0)
            for name in names
        ]

    def struct(self, name: str) -> np.dtype[np.void]:
        """The dtype of a struct of scalars, pointers, structs and arrays of literal size.

        Reading it from the source keeps the two sides from drifting apart. Pointers become int64.
        """
        (body,) = re.findall(rf"struct {name} \{{(.*?)\}};", self.source, re.DOTALL)
        fields = []
        for kind, pointer, names in _FIELD.findall("\n".join(map(str.strip, body.split(";")))):
            dtype = "i8" if pointer else _SCALARS.get(kind) or self.struct(kind)
            for declared in names.split(","):
                field, *lengths = re.findall(r"\w+", declared)
                fields.append((field, dtype, tuple(map(int, lengths))))
        return np.dtype(fields, align=True)
