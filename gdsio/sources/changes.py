"""What has happened to the sources since they were listed."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from gdsio.columns import Ints, Spans
from gdsio.parallel import ProcessPool
from gdsio.sources.catalog import Catalog, Labels
from gdsio.sources.inputs import find_inputs
from gdsio.sources.listing import Lister
from gdsio.sources.names import Digests, digests_of
from gdsio.sources.parts import PART_FILES


@dataclass
class Changes:
    """Paths of tars, lists, pictures and sidecars. True if there are any."""

    added: list[str] = field(default_factory=list)
    removed: list[str] = field(default_factory=list)
    changed: list[str] = field(default_factory=list)

    def __bool__(self) -> bool:
        return bool(self.added or self.removed or self.changed)


def changes_since(
    catalog: Catalog,
    sources: Sequence[str],
    *,
    labels: Labels = "auto",
    exclude: str | None = None,
    pool: ProcessPool,
) -> Changes:
    """List `sources` again and compare: files and tars by size and time, lists by their rows."""
    now = Lister(find_inputs(sources, exclude, tolerant=True), labels, pool, open_tars=False).run(None)
    changes = _loose_changes(catalog, now)
    _compare(_states(catalog), _states(now), changes)
    # A file that went from readable to rejected, or back, is on both sides.
    both = set(changes.added) & set(changes.removed)
    return Changes(
        sorted(set(changes.added) - both),
        sorted(set(changes.removed) - both),
        sorted(set(changes.changed) | both),
    )


def _states(catalog: Catalog) -> dict[str, object]:
    """The state of every input that is not a loose member."""
    states: dict[str, object] = {reject.source: "rejected" for reject in catalog.rejects}
    states.update(catalog.lists)
    states.update((tar.path, (tar.size, tar.mtime_ns)) for tar in catalog.containers if tar.kind == "tar")
    return states


def _compare(before: Mapping[str, object], after: Mapping[str, object], changes: Changes) -> None:
    changes.added += after.keys() - before.keys()
    changes.removed += before.keys() - after.keys()
    changes.changed += [path for path in before.keys() & after.keys() if before[path] != after[path]]


def _loose_changes(before: Catalog, after: Catalog) -> Changes:
    old_rows, old = _loose_files(before)
    new_rows, new = _loose_files(after)
    _, in_old, in_new = np.intersect1d(old, new, assume_unique=True, return_indices=True)
    differs = np.zeros(len(in_old), np.bool_)
    for column in ("size", "mtime_ns"):
        was, now = before.samples.members[column], after.samples.members[column]
        differs |= was[old_rows[in_old]] != now[new_rows[in_new]]
    return Changes(
        _paths(after, np.delete(new_rows, in_new)),
        _paths(before, np.delete(old_rows, in_old)),
        _paths(after, new_rows[in_new[differs]]),
    )


def _loose_files(catalog: Catalog) -> tuple[Ints, Digests]:
    """A member for each distinct loose file, and the digest of its path."""
    is_folder = np.array([*(container.kind == "folder" for container in catalog.containers), False])
    rows = np.zeros(0, np.int64)
    if is_folder.any():  # a plan of tars alone need not be read at all
        rows = np.flatnonzero(is_folder[catalog.samples.members["container"]])
    batches = [digests_of(Spans.of(paths)) for paths in _path_batches(catalog, rows)]
    digests, first = np.unique(np.concatenate([np.zeros(0, np.uint64), *batches]), return_index=True)
    return rows[first], digests


def _path_batches(catalog: Catalog, rows: Ints) -> Iterator[list[bytes]]:
    prefixes = {
        number: os.fsencode(os.path.join(container.path, ""))
        for number, container in enumerate(catalog.containers)
        if container.kind == "folder"
    }
    for start in range(0, len(rows), PART_FILES):
        batch = rows[start : start + PART_FILES]
        containers = catalog.samples.members["container"][batch].tolist()
        names = catalog.samples.names[batch].tolist()
        yield [prefixes[container] + name for container, name in zip(containers, names, strict=True)]


def _paths(catalog: Catalog, rows: Ints) -> list[str]:
    return [os.fsdecode(path) for batch in _path_batches(catalog, rows) for path in batch]
