"""Engines that outlive a call, and stay safe across forks, pickling, garbage collection and exit."""

import dataclasses
import logging
import os
import sys
import threading
import warnings
import weakref
from collections.abc import Callable
from typing import Any, Generic, Protocol, TypeVar

from gdsio.cuda.driver import FORKED
from gdsio.errors import UnavailableError
from gdsio.options import Hardware
from gdsio.parallel import usable_cores
from gdsio.pipeline import Choice, choose
from gdsio.pipeline.choice import gpu_wish

_log = logging.getLogger("gdsio")
_BACKGROUND_THREADS = ("gdsio-", "ExecutorManagerThread", "QueueFeederThread")
_inherited: list[object] = []  # a parent's threads and CUDA objects, which a forked child must never free
_warned_in: set[int] = set()


class Closable(Protocol):
    def close(self) -> None: ...


Resource = TypeVar("Resource", bound=Closable)


class Keeper(Generic[Resource]):
    """Holds open resources, and closes them when it is closed or dropped, or at exit."""

    def __init__(self) -> None:
        self._born_in = self._pid = os.getpid()
        self._open: list[Resource] = []
        self._idle: list[Resource] = []
        self._finalizer = weakref.finalize(self, _close_all, self._open, self._pid)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), ()

    @property
    def is_forked(self) -> bool:
        return self._born_in != os.getpid()

    def _forget_parents(self) -> None:
        if self._pid != os.getpid():
            self._finalizer()
            self._pid, self._open, self._idle = os.getpid(), [], []
            self._finalizer = weakref.finalize(self, _close_all, self._open, self._pid)

    def take(self, make: Callable[[], Resource]) -> Resource:
        self._forget_parents()
        try:
            return self._idle.pop()
        except IndexError:
            self._open.append(resource := make())
            return resource

    def holds(self, resource: Resource) -> bool:
        self._forget_parents()
        return resource in self._open

    def give_back(self, resource: Resource, *, reusable: bool) -> None:
        if self.holds(resource) and reusable:
            self._idle.append(resource)
        elif self.holds(resource):
            self._open.remove(resource)
            _close_all([resource], self._pid)

    def close(self) -> None:
        self._forget_parents()
        self._idle.clear()
        _close_all(self._open, self._pid)


def _close_all(resources: list[Resource], pid: int) -> None:
    while resources:
        resource = resources.pop()
        if pid != os.getpid():
            _inherited.append(resource)
        elif threading.current_thread().name.startswith(_BACKGROUND_THREADS):
            threading.Thread(target=resource.close).start()  # the collector ran on a thread that close joins
        else:
            resource.close()


def in_loader_worker() -> bool:
    data = sys.modules.get("torch.utils.data")
    return data is not None and data.get_worker_info() is not None


def choose_for_loading(
    hardware: Hardware,
    *,
    forked: bool,
    reads: list[str],
    gpu: int = 0,
    neighbours: int = 1,
    quiet: bool = False,
) -> Choice:
    """`choose`, for a process that may be a DataLoader worker, where CUDA is broken or wasteful."""
    if forked and (wish := gpu_wish(hardware)):
        raise UnavailableError(f"{wish} cannot be had here: {FORKED}")
    if "," in hardware.device or hardware.device == "all":
        raise UnavailableError(f"device {hardware.device} names several GPUs; use one per process")
    hardware = dataclasses.replace(hardware, workers=hardware.workers or max(1, usable_cores() // neighbours))
    if (forked or in_loader_worker()) and hardware.device == "auto" and not gpu_wish(hardware):
        if os.getpid() not in _warned_in:
            _warned_in.add(os.getpid())
            advice = "for the GPU, let workers yield encoded bytes and wrap the loader in gdsio.torch.decoded"
            warnings.warn(f"gdsio decodes on the CPU inside a worker process; {advice}", stacklevel=2)
        hardware = dataclasses.replace(hardware, device="cpu")
    choice = choose(hardware, reads=reads, default_gpu=gpu)
    if choice.fallback and not quiet:
        _log.warning("running on the CPU: %s", choice.fallback)
    return choice
