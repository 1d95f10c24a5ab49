"""Which of a pattern's matches belong to an image among them, as `a.xml` does to `a.jpg`."""

import mmap
import os
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from gdsio._util.columns import Mask, batches, expand_ranges
from gdsio._util.text import composed
from gdsio.catalog.media import Media
from gdsio.catalog.names import STEP, Digests, digests_of, isin_sorted, sorted_digests
from gdsio.sources.path_table import PathTable


@dataclass
class ImageStems:
    """The paths of the images among `paths`, without their extensions. They are hashed on first use."""

    paths: PathTable
    rules: int
    media: Media
    _others: dict[str, mmap.mmap] = field(default_factory=dict)  # hashes, by kind
    _latest: dict[str, list[str]] = field(default_factory=dict)

    def match(self, paths: Iterable[str]) -> Mask:
        """Which of these differ from an image's path only by their extension."""
        return isin_sorted(self._digests(paths), self._known)

    def add_other(self, path: str, kind: str) -> None:
        """Remember a file that is ignored. Only its hash is kept."""
        (latest := self._latest.setdefault(kind, [])).append(path)
        if len(latest) == STEP:
            self._hash_latest(kind)

    def _hash_latest(self, kind: str) -> None:
        if kind not in self._others:
            # Unlike the heap, a mapping goes back to the system before the listing's peak.
            self._others[kind] = mmap.mmap(-1, 8 * len(self.paths), mmap.MAP_PRIVATE)
        self._others[kind].write(self._digests(self._latest.pop(kind)).tobytes())

    def matching_others(self) -> Counter[str]:
        """How many of each kind `match`, found without holding the images' hashes."""
        for kind in list(self._latest):
            self._hash_latest(kind)
        wanted = {kind: np.frombuffer(own, np.uint64, own.tell() // 8) for kind, own in self._others.items()}
        found = {kind: np.zeros(len(own), bool) for kind, own in wanted.items()}
        for own in wanted.values():
            own.sort()
        for digests in self._of_images() if wanted else ():
            for kind, own in wanted.items():
                first, stop = (own.searchsorted(digests, side) for side in ("left", "right"))
                found[kind][expand_ranges(first, stop - first)] = True
        return +Counter({kind: int(own.sum()) for kind, own in found.items()})

    @cached_property
    def _known(self) -> Digests:
        return sorted_digests(self._of_images())

    def _of_images(self) -> Iterator[Digests]:
        return map(self._digests, batches(filter(self.media.has_name, self.paths), STEP))

    def _digests(self, paths: Iterable[str]) -> Digests:
        stems = (path.rpartition(".")[0] for path in paths)
        return digests_of(list(map(os.fsencode, map(composed, stems) if self.rules > 1 else stems)))
