"""Which samples go in which unit of work. It depends on the inputs and options alone, and is stored."""

import contextlib
import dataclasses
import functools
import json
import weakref
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Self

import numpy as np

from gdsio._util.columns import Ints
from gdsio.catalog import Catalog, load_catalog, save_catalog
from gdsio.errors import UsageError
from gdsio.options import Dataset, FrameChoice
from gdsio.sinks.record.destination import Destination
from gdsio.sinks.record.layout import plan_folder
from gdsio.sources.beton.source import BETON
from gdsio.sources.zip import ZIP
from gdsio.storage.local.durable import write_synced
from gdsio.transform.rng import shuffled

LOOSE_SAMPLES, LOOSE_VIDEOS = 5000, 100
_UNSHARDED = (ZIP, BETON)  # one of these often holds a whole dataset
_WINDOW = 1 << 14  # samples looked at together, so that memory does not grow with a unit


@dataclass(frozen=True)
class Plan:
    """Unit u is positions `bounds[u]:bounds[u + 1]` of the catalog, in the order that `shuffle` gives it.

    An append's units are numbered after those of the plans before it, which are empty in its own `bounds`.
    """

    get_catalog: Callable[[], Catalog]
    bounds: Ints
    shuffle: int | None
    number: int = 0  # of an append
    first_unit: int = 0

    @classmethod
    def make(cls, catalog: Catalog, dataset: Dataset, frames: FrameChoice) -> Self:
        count = len(catalog.samples)
        loose, size = LOOSE_SAMPLES, dataset.shard_samples
        if each := frames.frames:
            loose, size = max(loose // each, 1), size and max(size // each, 1)
        elif frames:  # how many frames a video gives is not known until it is read
            loose = LOOSE_VIDEOS
        size = loose if dataset.to == "files" else size
        starts = np.arange(0, count, size or 1) if size or not count else _natural_starts(catalog, loose)
        return cls(lambda: catalog, np.append(starts, count), dataset.shuffle)

    @classmethod
    def load(cls, folder: Path) -> Self:
        catalog, path = load_catalog(str(folder)), folder / "units.json"
        with contextlib.suppress(FileNotFoundError, ValueError, LookupError, TypeError):
            units = json.loads(path.read_bytes())
            if units["bounds"][-1] == len(catalog.samples):
                return cls(lambda: catalog, np.array(units["bounds"], np.int64), units["shuffle"])
        raise UsageError(f"{path} is damaged; use overwrite to start again")

    @classmethod
    def stored(cls, destination: Destination, number: int, scratch: Path | None) -> Self:
        plan = cls.load(folder := destination.folder.fetch_folder(plan_folder(number), scratch))
        if not number:
            return plan
        plan = dataclasses.replace(plan, get_catalog=_while_in_use(folder, plan.catalog))
        return plan.placed(number, destination.job(number)["first_unit"])

    def placed(self, number: int, first_unit: int) -> Self:
        """This plan as an append."""
        bounds = np.pad(self.bounds, (first_unit, 0))
        return dataclasses.replace(self, bounds=bounds, number=number, first_unit=first_unit)

    def save(self, folder: Path) -> None:
        save_catalog(self.catalog, str(folder))
        units = {"bounds": self.bounds[self.first_unit :].tolist(), "shuffle": self.shuffle}
        write_synced(folder / "units.json", [json.dumps(units).encode()])

    @property
    def catalog(self) -> Catalog:
        return self.get_catalog()

    @property
    def units(self) -> range:
        return range(self.first_unit, len(self.bounds) - 1)

    @functools.cached_property
    def unit_sizes(self) -> Ints:
        return np.diff(self.bounds)

    def samples_in(self, units: Iterable[int]) -> int:
        return int(self.unit_sizes[list(units)].sum())

    def windows(self, unit: int) -> Iterator[Ints]:
        """The samples of a unit, some at a time."""
        start, stop = self.bounds[unit : unit + 2].tolist()
        for first in range(start, stop, _WINDOW):
            places = np.arange(first, min(first + _WINDOW, stop))
            yield places if self.shuffle is None else shuffled(places, int(self.bounds[-1]), self.shuffle)


def _while_in_use(folder: Path, catalog: Catalog) -> Callable[[], Catalog]:
    """A mapped catalog keeps some ten files open, and a dataset can have hundreds of appends."""
    held = weakref.ref(catalog)

    def get() -> Catalog:
        nonlocal held
        held = weakref.ref(found := held() or load_catalog(str(folder)))
        return found

    return get


def _natural_starts(catalog: Catalog, loose: int) -> Ints:
    """A unit per tar or Parquet file, and one per `loose` other samples in a row."""
    is_shard = np.array([each.is_archive and each.kind not in _UNSHARDED for each in catalog.containers])
    run_of = np.where(is_shard, np.arange(len(is_shard)), -1).astype(np.int32)
    windows = catalog.samples.windows()
    runs = np.concatenate([run_of[samples.members["container"][samples.images]] for samples in windows])
    edges = [0, *(np.flatnonzero(runs[1:] != runs[:-1]) + 1).tolist(), len(runs)]
    steps = (range(start, stop, loose if runs[start] < 0 else len(runs)) for start, stop in pairwise(edges))
    return np.array([start for step in steps for start in step], np.int64)
