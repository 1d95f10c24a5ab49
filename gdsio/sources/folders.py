"""Walking a folder in ImageFolder's order."""

import os
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from gdsio.errors import Reject, UsageError
from gdsio.parallel import ProcessPool
from gdsio.sources.kinds import (
    SIDECAR_EXTENSIONS,
    cause_of,
    extension_of,
    has_image_name,
    has_tar_name,
    is_hidden,
)
from gdsio.sources.parts import PART_FILES
from gdsio.sources.spread import drained, spread

MAX_DEPTH = 100
# Links can lead to one folder by exponentially many routes without ever forming a loop.
MAX_ROUTES = 1000

_Identity = tuple[int, int]


@dataclass
class Tree:
    """What lies below a folder."""

    batches: list[bytes] = field(default_factory=list)  # of paths from the root, joined by NULs
    tars: list[str] = field(default_factory=list)
    rejects: list[Reject] = field(default_factory=list)
    ignored: Counter[str] = field(default_factory=Counter)
    nested: bool = False  # whether any file lies in a subfolder
    unreadable: list[str] = field(default_factory=list)  # names at the top that may hide a class


@dataclass
class _Scan:
    runs: list[bytes] = field(default_factory=list)  # of sorted file names, joined by NULs
    folders: list[tuple[str, _Identity, bool]] = field(default_factory=list)  # name, identity, is a link
    tars: list[str] = field(default_factory=list)
    faults: list[tuple[str, str]] = field(default_factory=list)  # name, cause
    hidden: int = 0


def walk(root: str, exclude: str | None, pool: ProcessPool) -> Tree:
    """Find the files below `root`, a level at a time, following links except into a loop."""
    tree = Tree()
    excluded = _identity(exclude) if exclude and os.path.isdir(exclude) else None
    real = Path(root).resolve()
    level = [("", tuple(_identity(folder) for folder in (real, *real.parents)))]
    files: list[tuple[str, list[bytes]]] = []
    routes: Counter[_Identity] = Counter()
    for depth in range(MAX_DEPTH + 1):
        scans = spread(pool, partial(_scan, root), (folder for folder, _ in level), len(level))
        deeper = []
        for scan, (folder, above) in zip(scans, level, strict=True):
            _note(tree, root, folder, scan)
            if scan.runs:
                files.append((folder, scan.runs))
            for name, identity, is_link in scan.folders:
                path = os.path.join(folder, name)
                if identity in above:
                    tree.ignored["looping link"] += 1
                elif identity != excluded:
                    deeper.append((path, (*above, identity)))
                    if is_link:
                        routes[identity] += 1
                    _check_limits(os.path.join(root, path), depth, routes[identity])
        level = deeper
    files.sort()
    tree.nested = any(folder for folder, _ in files)
    tree.batches = list(_batches(files))
    tree.tars.sort(key=os.path.split)
    tree.rejects.sort(key=lambda reject: os.path.split(reject.source))
    return tree


def top_folder(name: bytes) -> bytes:
    """ImageFolder's class for a path from the root."""
    folder, slash, _ = name.partition(b"/")
    return folder if slash else b""


def _identity(path: str | Path) -> _Identity:
    status = os.stat(path)
    return status.st_dev, status.st_ino


def _check_limits(path: str, depth: int, routes: int) -> None:
    if depth == MAX_DEPTH:
        raise UsageError(f"{path}: folders are nested deeper than the limit of {MAX_DEPTH}")
    if routes > MAX_ROUTES:
        raise UsageError(f"{path}: links lead to this folder by more than {MAX_ROUTES} routes; remove some")


def _note(tree: Tree, root: str, folder: str, scan: _Scan) -> None:
    tree.tars += [os.path.join(root, folder, name) for name in scan.tars]
    if scan.hidden:
        tree.ignored["hidden"] += scan.hidden
    for name, cause in scan.faults:
        tree.rejects.append(Reject(os.path.join(root, folder, name).rstrip("/"), None, cause))
        if folder and not name:
            tree.unreadable.append(folder.partition("/")[0])


def _scan(root: str, folder: str) -> _Scan:
    scan = _Scan()
    names: list[str] = []
    path = os.path.join(root, folder)
    try:
        with os.scandir(path) as entries:
            for entry in entries:
                name = entry.name
                if is_hidden(name):
                    scan.hidden += name != ".gdsio"
                elif entry.is_file(follow_symlinks=False) or _is_file(entry, scan):
                    (scan.tars if has_tar_name(name) else names).append(name)
    except OSError as error:
        return _Scan(faults=[("", f"the folder cannot be listed: {cause_of(error, path)}")])
    names.sort()
    scan.runs = list(_runs(names))
    return scan


def _is_file(entry: os.DirEntry[str], scan: _Scan) -> bool:
    """Whether a folder, link or special file is to be treated as a file. If not, it is noted in `scan`."""
    try:
        status = entry.stat()
    except OSError as error:
        is_sidecar = extension_of(os.fsencode(entry.name)) in SIDECAR_EXTENSIONS
        if is_sidecar or has_image_name(entry.name):
            return True  # to be rejected with its sample
        scan.faults.append((entry.name, cause_of(error, entry.path)))
        return False
    if entry.is_dir():
        scan.folders.append((entry.name, (status.st_dev, status.st_ino), entry.is_symlink()))
    return not entry.is_dir()


def _runs(names: list[str]) -> Iterator[bytes]:
    """Sorted names in runs that never part a picture from its sidecars."""
    start, root = 0, "\0"
    if len(names) > PART_FILES:
        for place, name in enumerate(names):
            # `a-1.jpg` sorts between `a` and `a.txt`.
            if not name.startswith(root) or name[len(root)] > ".":
                root = name.partition(".")[0]
                if place - start >= PART_FILES:
                    yield os.fsencode("\0".join(names[start:place]))
                    start = place
    if names:
        yield os.fsencode("\0".join(names[start:]))


def _batches(files: list[tuple[str, list[bytes]]]) -> Iterator[bytes]:
    batch, count = [], 0
    for folder, runs in drained(files):
        prefix = os.fsencode(os.path.join(folder, ""))
        for run in drained(runs):
            batch.append(prefix + run.replace(b"\0", b"\0" + prefix))
            count += run.count(b"\0") + 1
            if count >= PART_FILES:
                yield b"\0".join(batch)
                batch, count = [], 0
    if batch:
        yield b"\0".join(batch)
