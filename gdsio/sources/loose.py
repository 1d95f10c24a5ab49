"""The samples among loose files: those found in a folder, and those named one by one."""

import os
import stat
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from gdsio.columns import Records
from gdsio.sources.catalog import INLINE, MEMBER, Container
from gdsio.sources.families import Family, Relative, folder_families, root_of
from gdsio.sources.kinds import IMAGE_FORMATS, SIDECAR_EXTENSIONS, cause_of, extension_of, is_image, read_head
from gdsio.sources.parts import Classifier, Part, description_of, holding_folder, make_part

_Place = tuple[int, int, int, int, int]  # a MEMBER
_NOWHERE: _Place = (0, 0, 0, 0, 0)


@dataclass(frozen=True)
class Rows:
    """A few thousand named files. Each column is joined by NULs; an empty value is a missing one."""

    paths: bytes
    labels: str
    captions: bytes


def list_found(paths: bytes, root: str, classifier: Classifier | None) -> Part:
    """Pair and measure files of the folder `root`, given as sorted paths from it, joined by NULs."""
    names = paths.split(b"\0")
    prefix = os.path.join(os.fsencode(root), b"")
    groups: dict[bytes, list[Relative]] = {}
    for row, name in enumerate(names):
        stem = root_of(name)
        groups.setdefault(stem, []).append((row, name[len(stem) + 1 :]))
    families: list[Family] = []
    for group in groups.values():
        if len(group) == 1 and group[0][1].lower() in IMAGE_FORMATS:
            families.append(group)
        else:
            bare = [(row, tail) for row, tail in group if _is_bare_image(prefix, names[row])]
            families += folder_families(group, bare)
    families.sort()
    used = {row for family in families for row, _ in family}
    faults: dict[int, str] = {}
    places = [
        _measure(prefix + name, row, faults) if row in used else _NOWHERE for row, name in enumerate(names)
    ]
    part = make_part(Container("folder", root), names, _records(places), families, faults, classifier)
    part.ignored.update(description_of(name) for row, name in enumerate(names) if row not in used)
    return part


def list_named(rows: Rows, base: str, root: str, use_labels: bool, classify: bool) -> Part:
    """Measure files, named from `base` or absolutely, that all lie below `root`, and find their sidecars."""
    start, prefix = os.path.join(os.fsencode(base), b""), os.path.join(os.fsencode(root), b"")
    names: list[bytes] = []
    places: list[_Place] = []
    families: list[Family] = []
    faults: dict[int, str] = {}
    labels: dict[str, int] = {}
    inline = bytearray()
    columns = rows.paths.split(b"\0"), rows.labels.split("\0"), rows.captions.split(b"\0")
    for path, label, caption in zip(*columns, strict=True):
        path = path if path.startswith(b"/") else start + path
        extension = extension_of(path)
        stem = path[: -len(extension) - 1] if extension else path
        members = [(path, extension, _measure(path, len(names), faults))]
        for field in SIDECAR_EXTENSIONS:
            sidecar = b"%s.%s" % (stem, field)
            if field == b"cls" and label and use_labels:
                members.append((b"", field, (INLINE, 0, labels.setdefault(label, len(labels)), 0, 0)))
            elif field == b"txt" and caption:
                members.append((b"", field, (INLINE, 0, len(inline), len(caption), 0)))
                inline += caption
            elif field != extension and os.access(sidecar, os.F_OK, follow_symlinks=False):
                members.append((sidecar, field, _measure(sidecar, len(names) + len(members), faults)))
        families.append([(row, member[1]) for row, member in enumerate(members, len(names))])
        names += [member[0][len(prefix) :] for member in members]
        places += [member[2] for member in members]
    classifier = partial(holding_folder, os.fsencode(root)) if classify else None
    part = make_part(Container("folder", root), names, _records(places), families, faults, classifier)
    part.inline, part.listed_labels = bytes(inline), list(labels)
    return part


def _records(places: Sequence[_Place]) -> Records:
    return np.array(places, MEMBER)


def _measure(path: bytes, row: int, faults: dict[int, str]) -> _Place:
    try:
        status = os.stat(path)
    except OSError as error:
        faults[row] = cause_of(error, path)
        return _NOWHERE
    if not stat.S_ISREG(status.st_mode):
        faults[row] = "is a folder" if stat.S_ISDIR(status.st_mode) else "is not a regular file"
    return 0, 0, 0, status.st_size, status.st_mtime_ns


def _is_bare_image(prefix: bytes, name: bytes) -> bool:
    path = prefix + name
    if extension_of(name) or not os.path.isfile(path):
        return False
    try:
        return is_image(read_head(path))
    except OSError as error:
        cause_of(error, path)
        return False
