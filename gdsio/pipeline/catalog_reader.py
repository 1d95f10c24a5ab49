"""Reading a catalog's samples in a given order. `convert`, `Reader` and `inspect` all read through this."""

import bisect
import itertools
import os
import shutil
import tempfile
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from gdsio._util.columns import Ints, Records, bounds_of, split_by_weight
from gdsio._util.threads import Closing
from gdsio._util.urls import is_remote
from gdsio.catalog import INLINE, Catalog, Samples
from gdsio.errors import Reject, make_reject
from gdsio.pipeline.batches import ReadRequest, Reasons
from gdsio.sinks.record.heartbeat import clear_dead_folders, run_name
from gdsio.sources import open_reader
from gdsio.storage import buffers
from gdsio.storage.ranges import Failures, File, Ranges
from gdsio.storage.remote.access import Access
from gdsio.transform.rng import Seeds

_SCRATCH = "gdsio-unpacked-"
_STAGED_AHEAD = 2
_TAR_OVERHEAD = 1024  # a member's header and padding, which are read along with it


def read_sizes(samples: Samples) -> Ints:
    """About how many bytes are read for each sample."""
    return np.diff(bounds_of(samples.members["size"] + _TAR_OVERHEAD)[samples.first_member])


def sidecar_rows(samples: Samples) -> tuple[Ints, Ints]:
    """Every member that is not an image, and the sample that owns it."""
    owners = np.repeat(np.arange(len(samples)), samples.member_counts - 1)
    return np.arange(len(owners)) + owners + 1, owners


@dataclass(frozen=True)
class BatchLimits:
    """A batch has at most this weight and count of samples, in multiples of `step` but for the last."""

    weight: int
    samples: int
    step: int = 1
    weigh: Callable[[Records, Samples], Ints] = lambda _, samples: read_sizes(samples)


@dataclass(frozen=True)
class Selection:
    """A batch's part of the order, which ends at position `stop`, and its samples."""

    order: Records
    samples: Samples
    stop: int

    def __len__(self) -> int:
        return len(self.order)


class CatalogReader(Closing):
    """Cuts an order into batches, locates their bytes, and manages the scratch space of staged containers.

    An order comes in windows of records, whose field `sample` is a sample's number. Other fields are the
    caller's. A staged container, such as a compressed tar, stays until `close`, unless `schedule` was called.
    """

    def __init__(self, catalog: Catalog, scratch: str | None = None, access: Access | None = None) -> None:
        self.catalog = catalog
        self.scratch_root = scratch or tempfile.gettempdir()
        self._scratch = os.path.join(self.scratch_root, _SCRATCH + run_name(exclusive=False))
        kinds = list(dict.fromkeys(container.kind for container in catalog.containers))
        access = access or catalog.access  # a stored plan has none
        self._access = access = access and access.separate()
        self._readers = [open_reader(kind, catalog.containers, self._scratch, access) for kind in kinds]
        # The extra last entry is for INLINE members, which no reader reads.
        self._reader_of = np.array([*(kinds.index(each.kind) for each in catalog.containers), -1])
        self.is_remote = any(is_remote(container.path) for container in catalog.containers)
        self.staged = [container for reader in self._readers for container in reader.staged]
        if self.staged:
            clear_dead_folders(Path(self.scratch_root), _SCRATCH)
        self._prefetched = 0
        self._first_uses: list[tuple[int, int]] = []  # position and container, by position
        self._last_uses: deque[tuple[int, int]] = deque()

    def schedule(self, order: Iterable[Records]) -> None:
        """Learn the order, so that containers are staged ahead and can be freed after their last use."""
        first: dict[int, int] = {}
        last: dict[int, int] = {}
        start = 0
        for window in order if self.staged else ():
            containers = self.containers_of(window["sample"])
            places = np.flatnonzero(np.isin(containers, self.staged))
            uses = list(zip(containers[places].tolist(), (start + places).tolist(), strict=True))
            first = dict(reversed(uses)) | first
            last.update(uses)
            start += len(window)
        self._first_uses, self._prefetched = sorted(zip(first.values(), first, strict=True)), 0
        self._last_uses = deque(sorted(zip(last.values(), last, strict=True)))

    def staged_sizes(self) -> Ints:
        """About how much scratch space each container takes."""
        ends = np.zeros(len(self.catalog.containers) + 1, np.int64)  # the last is for INLINE members
        for samples in self.catalog.samples.windows():
            members = samples.members
            np.maximum.at(ends, members["container"], members["offset"] + members["size"])
        return np.asarray(ends * np.isin(np.arange(len(ends)), self.staged))

    def most_staged(self, sizes: Ints) -> int:
        """The most that the scheduled order needs at once, if each is released after its last use."""
        changes = [(position, 0, int(sizes[container])) for position, container in self._first_uses]
        changes += [(position, 1, -int(sizes[container])) for position, container in self._last_uses]
        return max(itertools.accumulate(change for *_, change in sorted(changes)), default=0)

    def containers_of(self, numbers: Ints) -> Ints:
        samples = self.catalog.samples
        return samples.members["container"][samples.first_member[numbers]]

    def batches(
        self, order: Iterable[Records], limits: BatchLimits, *, join: bool = True
    ) -> Iterator[Selection]:
        """With `join`, a batch may span windows, so that only the last is not full."""
        stop = 0
        for part in self._split(order, limits, join):
            stop += len(part)
            self._prefetch(stop)
            yield Selection(part, self.catalog.samples.take(part["sample"]), stop)

    def _split(self, order: Iterable[Records], limits: BatchLimits, join: bool) -> Iterator[Records]:
        step, rest, rest_weights = limits.step, None, np.empty(0, np.int64)
        for window in filter(len, order):
            weights = limits.weigh(window, self.catalog.samples.take(window["sample"]))
            if rest is not None:
                window, weights = np.concatenate([rest, window]), np.concatenate([rest_weights, weights])
            per_step = np.add.reduceat(weights, np.arange(0, len(weights), step))
            parts = [
                slice(part.start * step, part.stop * step)
                for part in split_by_weight(per_step, limits.weight, limits.samples // step)
            ]
            if join:
                last = parts.pop()
                rest, rest_weights = window[last], weights[last]
            yield from (window[part] for part in parts)
        if rest is not None:
            yield rest

    def _prefetch(self, stop: int) -> None:
        """Stage what the order needs before `stop`, and the next few containers."""
        needed = bisect.bisect_left(self._first_uses, (stop, -1))
        for _, container in self._first_uses[self._prefetched : needed + _STAGED_AHEAD]:
            self._readers[self._reader_of[container]].prefetch(container)
        self._prefetched = needed + _STAGED_AHEAD

    def release(self, stop: int) -> None:
        """Say that the order has been read up to position `stop`."""
        while self._last_uses and self._last_uses[0][0] < stop:
            container = self._last_uses.popleft()[1]
            self._readers[self._reader_of[container]].release(container)

    def request(self, samples: Samples, seeds: Seeds | None = None) -> ReadRequest:
        members = samples.members
        reader_of, file = self._reader_of[members["container"]], np.zeros(len(members), np.int64)
        files: list[File] = []
        unreadable: Failures = {}
        for number, reader in enumerate(self._readers):
            if len(rows := np.flatnonzero(reader_of == number)):
                own_files, own_file, failures = reader.locate(members.take(rows), samples.names[rows])
                file[rows] = len(files) + own_file
                unreadable |= {len(files) + index: reason for index, reason in failures.items()}
                files += own_files

        # An inline member keeps its row, as an empty range at its image.
        inline = members["container"] == INLINE
        image = np.repeat(samples.images, samples.member_counts)
        place = np.where(inline, image, np.arange(len(members)))
        sizes, details = (np.where(inline, 0, members[column]) for column in ("size", "mtime_ns"))
        ranges = Ranges(files, file[place], members["offset"][place], sizes, details)
        seeds = np.zeros(len(samples), np.uint64) if seeds is None else seeds
        return ReadRequest(ranges, samples.first_member, seeds, unreadable)

    def fill_inline(self, samples: Samples, sidecars: list[bytes]) -> None:
        """Fill in the sidecars that the catalog itself holds, such as a list's captions."""
        members = samples.members[sidecar_rows(samples)[0]]
        places = np.flatnonzero(members["container"] == INLINE)
        offsets, sizes = members["offset"][places].tolist(), members["size"][places].tolist()
        for place, offset, size in zip(places.tolist(), offsets, sizes, strict=True):
            sidecars[place] = self.catalog.inline[offset : offset + size]

    def rejects(self, samples: Samples, reasons: Reasons) -> dict[int, Reject]:
        """By row, in order, with the source and member that a user knows each image by."""
        rows = sorted(reasons)
        images = samples.images[rows]
        origins = map(
            self.catalog.origin, samples.members["container"][images].tolist(), samples.names[images].tolist()
        )
        return {row: make_reject(*origin, reasons[row]) for row, origin in zip(rows, origins, strict=True)}

    def close(self) -> None:
        """Threads that still read from a store for its requests give up."""
        if self._access:
            self._access.stop()
        for reader in self._readers:
            reader.close()
        shutil.rmtree(self._scratch, ignore_errors=True)
        buffers.release_unused()
