"""The samples in a tar."""

import os
import posixpath
import re
import stat
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise

import numpy as np

from gdsio.columns import Ints, Records
from gdsio.errors import Reject, UsageError
from gdsio.sources.catalog import MEMBER, Container, Problem
from gdsio.sources.dali import stale_index
from gdsio.sources.families import Family, root_of, tar_families
from gdsio.sources.headers import BLOCK, Table, is_header, read_table
from gdsio.sources.kinds import JUNK_NAMES, archive_advice, cause_of
from gdsio.sources.parts import PART_FILES, Part, description_of, holding_folder, make_part

# A larger tar is grouped by whoever takes its parts, one at a time, so that they never all exist at once.
_EAGER_MEMBERS = 200_000
_MAX_LINK_HOPS = 8
_JUNK = b"|".join(re.escape(name.encode()) for name in sorted(JUNK_NAMES))
_HIDDEN = re.compile(rb"/(?:\.(?!\.?/)|(?:%s)/)" % _JUNK)


@dataclass(frozen=True)
class Tar:
    path: str
    picture_field: bytes | None = None  # known when gdsio wrote the tar


def list_tar(tar: Tar, classify: bool) -> Iterable[Part]:
    """The parts of a tar: at least one, even if it cannot be read."""
    container = stat_tar(tar.path)
    try:
        if not stat.S_ISREG(os.stat(tar.path).st_mode):
            return [Part(container, rejects=[Reject(tar.path, None, "is not a regular file")])]
        with open(tar.path, "rb") as file:
            head = os.pread(file.fileno(), BLOCK, 0)
            table = read_table(file)
    except OSError as error:
        return [Part(container, rejects=[Reject(tar.path, None, cause_of(error, tar.path))])]
    if table.damage and table.compression is None and any(head) and not is_header(head):
        table.damage = archive_advice(head) or "is not a tar, or its first header is damaged or cut short"
    container = replace(container, compression=table.compression)
    listing = _Listing(container, table, tar.picture_field, classify)
    return listing if len(table) > _EAGER_MEMBERS else list(listing)


def stat_tar(path: str) -> Container:
    """A tar's size and time, both 0 if it is not there."""
    try:
        status = os.stat(path)
    except OSError as error:
        cause_of(error, path)
        return Container("tar", path)
    return Container("tar", path, status.st_size, status.st_mtime_ns)


def tar_members(path: str) -> list[tuple[str, int, int]]:
    """The name, data offset and size of each whole regular member, in order. Links are left out."""
    try:
        with open(path, "rb") as file:
            table = read_table(file)
    except OSError as error:
        raise UsageError(f"{path}: {cause_of(error, path)}") from error
    return [
        (os.fsdecode(name), table.offsets[row], table.sizes[row])
        for row, name in enumerate(table.names())
        if row not in table.links and row not in table.faults and row != table.cut_row
    ]


@dataclass
class _Listing:
    container: Container
    table: Table
    picture_field: bytes | None
    classify: bool

    def __iter__(self) -> Iterator[Part]:
        table, path = self.table, self.container.path
        summary = Part(self.container)
        if stale := stale_index(path, table):
            summary.problems.append(stale)
        _resolve_links(table)
        rows, starts, split = _group(table, summary, hide=not self.picture_field)
        if split:
            summary.problems.append(Problem("split samples", path, split))
        lost = None
        for window, sizes in _windows(rows, starts):
            names = [table.name(row) for row in window.tolist()]
            families, unused = self._families(names, sizes)
            if table.damage and len(table) - 1 in window:
                last = int(np.flatnonzero(window == len(table) - 1)[0])
                lost = _drop_unfinished(families, names, last, table.cut_row is not None)
                if table.cut_row is not None:  # it is counted as the reject
                    unused.pop(root_of(names[last]), None)
            summary.ignored.update(map(description_of, unused.values()))
            yield self._part(window, names, families)
        if table.damage:
            member = lost or (None if table.cut_row is None else table.name(table.cut_row))
            summary.rejects.append(Reject(path, os.fsdecode(member) if member else None, table.damage))
            summary.problems.append(Problem("cut tar", path, table.damage))
        yield summary

    def _families(self, names: list[bytes], sizes: list[int]) -> tuple[list[Family], dict[bytes, bytes]]:
        """The samples among groups of the given sizes, and one name for each sample with no picture."""
        relatives = [(row, name[len(root_of(name)) + 1 :]) for row, name in enumerate(names)]
        families: list[Family] = []
        unused: dict[bytes, bytes] = {}
        start = 0
        for size in sizes:
            group = relatives[start : start + size]
            found = tar_families(group, self.picture_field)
            families += found
            if not found:
                root = root_of(names[start])
                unused[root if root not in unused else b"%d\0" % start] = names[start]
            elif len(found) > 1 or len(found[0]) < size:
                used = {row for family in found for row, _ in family}
                unused.update(
                    (names[row].rpartition(b".")[0], names[row]) for row, _ in group if row not in used
                )
            start += size
        return families, unused

    def _part(self, window: Ints, names: list[bytes], families: list[Family]) -> Part:
        table, rows = self.table, window.tolist()
        places: Records = np.zeros(len(window), MEMBER)
        places["offset"] = np.frombuffer(table.offsets, np.int64)[window]
        places["size"] = np.frombuffer(table.sizes, np.int64)[window]
        faults = {place: table.faults[row] for place, row in enumerate(rows) if row in table.faults}
        families.sort(key=lambda family: rows[family[0][0]])
        classifier = partial(holding_folder, b"") if self.classify else None
        return make_part(self.container, names, places, families, faults, classifier)


def _normal(name: bytes) -> bytes:
    return posixpath.normpath(name.lstrip(b"/"))


def _resolve_links(table: Table) -> None:
    """Point each link at the data of the member that it names."""
    if not table.links:
        return
    targets = {
        row: _normal(posixpath.join(posixpath.dirname(table.name(row)), target) if symbolic else target)
        for row, (target, symbolic) in table.links.items()
    }
    wanted = set(targets.values())
    latest: dict[bytes, int] = {}
    earlier: dict[int, int] = {}
    for row, name in enumerate(map(_normal, table.names())):
        if row in targets and targets[row] in latest:
            earlier[row] = latest[targets[row]]
        if name in wanted:
            latest[name] = row
    for row, (target, symbolic) in table.links.items():
        end: int | None = None if symbolic and target.startswith(b"/") else row
        for _ in range(_MAX_LINK_HOPS):
            if end is not None and end in targets:
                end = earlier.get(end, latest.get(targets[end]))
        if end is None or end in targets or end in table.faults or end == table.cut_row:
            table.faults[row] = f"broken link to {os.fsdecode(target)}, which the tar does not hold"
        else:
            table.offsets[row], table.sizes[row] = table.offsets[end], table.sizes[end]


def _group(table: Table, summary: Part, hide: bool) -> tuple[Ints, Ints, str | None]:
    """Rows ordered so that each root's are together, where each group starts, and a word on split ones.

    Hashes stand in for names, so a tar of any size needs no object per member.
    """
    roots, names = np.empty(len(table), np.int64), np.empty(len(table), np.int64)
    visible = np.ones(len(table), np.bool_)
    for start in range(0, len(table), PART_FILES):
        stop = min(start + PART_FILES, len(table))
        chunk = [table.name(row).removeprefix(b"./") for row in range(start, stop)]
        roots[start:stop] = [hash(root_of(name)) for name in chunk]
        names[start:stop] = list(map(hash, chunk))
        if hide and _HIDDEN.search(b"/%s/" % b"/".join(chunk).lower()):
            visible[start:stop] = [not _HIDDEN.search(b"/%s/" % name.lower()) for name in chunk]
    rows = np.flatnonzero(visible)
    if len(rows) < len(table):
        summary.ignored["hidden"] = len(table) - len(rows)
        roots, names = roots[rows], names[rows]
    leaders = _leaders(roots, names)
    del roots, names
    split = None
    strays = np.flatnonzero(leaders[1:] < leaders[:-1]) + 1
    if len(strays):
        example = os.fsdecode(table.name(rows[strays[0]]))
        split = f"members such as {example} are not next to the rest of their sample"
        rows = rows[np.argsort(leaders, kind="stable")]
        leaders.sort()
    return rows, np.flatnonzero(np.diff(leaders, prepend=-1)), split


def _leaders(roots: Ints, names: Ints) -> Ints:
    """For each member, the first member of its group: those of one root, until a name comes again."""
    order = np.argsort(roots, kind="stable")
    roots = roots[order]
    starts = np.flatnonzero(np.append(True, roots[1:] != roots[:-1])[: len(roots)])
    del roots
    leaders = np.empty_like(order)
    leaders[order] = np.repeat(order[starts], np.diff(starts, append=len(order)))
    ordered = np.sort(names)
    if (ordered[1:] == ordered[:-1]).any():
        for start, stop in pairwise(map(int, np.append(starts, len(order)))):
            if stop - start > 1:
                _part_repeats(order[start:stop], names, leaders)
    return leaders


def _part_repeats(members: Ints, names: Ints, leaders: Ints) -> None:
    """A run of adjacent members joins the group before it, unless they have a name in common."""
    leader, seen = int(members[0]), set[int]()
    for run in _runs(members, names):
        if not seen.isdisjoint(run):
            leader, seen = min(run.values()), set()
        seen.update(run)
        for member in run.values():
            leaders[member] = leader


def _runs(members: Ints, names: Ints) -> Iterator[dict[int, int]]:
    """Adjacent members with distinct names, by name."""
    run: dict[int, int] = {}
    previous = -1
    for member, name in zip(map(int, members), map(int, names[members]), strict=True):
        if run and (name in run or member != previous + 1):
            yield run
            run = {}
        run[name] = previous = member
    yield run


def _windows(rows: Ints, starts: Ints) -> Iterator[tuple[Ints, list[int]]]:
    """Rows a few thousand groups at a time, with the size of each group."""
    for first in range(0, len(starts), PART_FILES):
        bounds = np.append(starts[first : first + PART_FILES + 1], len(rows))[: PART_FILES + 1]
        yield rows[bounds[0] : bounds[-1]], np.diff(bounds).tolist()


def _drop_unfinished(families: list[Family], names: list[bytes], last: int, cut: bool) -> bytes | None:
    """Drop the sample that a damaged tar ends in if it is not whole, and return its picture's name.

    After a cut between members, the only sign is having fewer of them than the sample before.
    """
    for place in reversed(range(len(families))):
        family = families[place]
        if any(row == last for row, _ in family):
            if cut or (place > 0 and len(family) < len(families[place - 1])):
                families[:] = [other for other in families if all(row != last for row, _ in other)]
                return names[family[0][0]]
            break
    return None
