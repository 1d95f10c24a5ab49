"""Shared memory that a DataLoader worker fills again and again, and that the main process maps once.

Mapping and freeing new memory for every batch would take the main process longer than decoding it.
"""

import mmap
import os
import weakref
from dataclasses import dataclass
from multiprocessing.reduction import DupFd
from typing import Any

import numpy as np

from gdsio._util.columns import Bytes
from gdsio._util.linux import memory_file

_HEADER = 64  # its first byte marks a block in use: the worker sets it, and the main process clears it
_listening: weakref.WeakValueDictionary[int, "SharedBlocks"] = weakref.WeakValueDictionary()


@dataclass(frozen=True)
class _Sent:
    """Unpickled, it is an array, which frees its block when it is dropped."""

    arguments: tuple[Any, ...]

    def __reduce__(self) -> tuple[Any, ...]:
        return _received, self.arguments


class SharedBlocks:
    """The main process calls `listen` before workers start. Each then has a copy, with which it sends."""

    def __init__(self, listener: int = 0) -> None:
        self._listener = listener  # the `id` of the main process's copy
        self._own: dict[int, mmap.mmap] = {}
        self.mapped: dict[tuple[int, int], mmap.mmap] = {}  # by the worker's PID and its number for the block

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._listener,)

    def listen(self) -> None:
        self._listener = id(self)
        _listening[self._listener] = self
        self.forget_ended_workers()

    def forget_ended_workers(self) -> None:
        for key in list(self.mapped):
            try:
                os.kill(key[0], 0)
            except OSError:
                self.mapped.pop(key, None)

    def send(self, pieces: list[memoryview]) -> _Sent:
        nbytes, descriptor = sum(map(len, pieces)), None
        free = {number: len(block) for number, block in self._own.items() if not block[0]}
        number = max(free, key=free.__getitem__, default=len(self._own))
        if free.get(number, 0) < _HEADER + nbytes:
            with memory_file("gdsio-files") as file:
                os.ftruncate(file.fileno(), _HEADER + 2 * nbytes)  # only what is written takes memory
                self._own[number], descriptor = mmap.mmap(file.fileno(), 0), DupFd(file.fileno())
        block = self._own[number]
        block[0] = 1
        block.seek(_HEADER)
        for piece in pieces:
            block.write(piece)
        return _Sent((self._listener, (os.getpid(), number), nbytes, descriptor))


def _received(listener: int, key: tuple[int, int], nbytes: int, descriptor: Any) -> Bytes:
    mapped = _listening[listener].mapped
    if descriptor:
        with open(descriptor.detach(), "rb", buffering=0) as file:
            mapped[key] = mmap.mmap(file.fileno(), 0)
    array = np.frombuffer(mapped[key], np.uint8, nbytes, _HEADER)
    weakref.finalize(array, _free, mapped[key], os.getpid()).atexit = False
    return array


def _free(block: mmap.mmap, owner: int) -> None:
    if os.getpid() == owner:  # a forked process has a copy of the array
        block[0] = 0
