"""A few thousand listed samples in compact form: what a worker hands back."""

import os
import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import lru_cache

import numpy as np

from gdsio.columns import Ints, Records
from gdsio.errors import Reject
from gdsio.sources.catalog import MEMBER, NO_LABEL, Container, Problem
from gdsio.sources.families import Family
from gdsio.sources.keys import MAX_FIELD_BYTES, RENAMED_PREFIX, clean, shorten
from gdsio.sources.kinds import NEW_EXTENSIONS, extension_of

MAX_MEMBER_BYTES = 1 << 30
PART_FILES = 4096

# The class that a picture's path gives it, or b"" for none.
Classifier = Callable[[bytes], bytes]


def _no_ints() -> Ints:
    return np.zeros(0, np.int64)


@dataclass
class Part:
    """Samples of one container. Fields, classes and inline offsets count from this part's own tables."""

    container: Container
    members: Records = field(default_factory=lambda: np.zeros(0, MEMBER))
    text: bytes = b""  # the members' names, end to end
    name_sizes: Ints = field(default_factory=_no_ints)
    member_counts: Ints = field(default_factory=_no_ints)
    key_sizes: Ints = field(default_factory=_no_ints)  # a key begins as a prefix of its picture's name
    labels: Ints = field(default_factory=_no_ints)
    fields: list[str] = field(default_factory=list)
    classes: list[str] = field(default_factory=list)
    inline: bytes = b""
    # A list's labels as written. Until all are known, an inline `cls` has its place here as its offset.
    listed_labels: list[str] = field(default_factory=list)
    rejects: list[Reject] = field(default_factory=list)
    ignored: Counter[str] = field(default_factory=Counter)  # by what to call them in a message
    problems: list[Problem] = field(default_factory=list)


def make_part(
    container: Container,
    names: Sequence[bytes],
    places: Records,
    families: list[Family],
    faults: dict[int, str],
    classifier: Classifier | None,
) -> Part:
    """Pack families of rows, rejecting those with a member that is at fault or too large."""
    part = Part(container)
    for row in np.flatnonzero(places["size"] > MAX_MEMBER_BYTES).tolist():
        faults.setdefault(row, f"is {places['size'][row]} bytes, over the limit of 1 GiB for one file")
    classes: dict[bytes, int] = {}
    if classifier:  # before rejecting, so that a class of bad files shifts no label
        found = dict.fromkeys(classifier(names[family[0][0]]) for family in families)
        classes = {name: number for number, name in enumerate(filter(None, found))}
    if faults:
        families = [family for family in families if not _rejected(part, names, family, faults)]
    rows = [row for family in families for row, _ in family]
    pictures = [names[family[0][0]] for family in families]
    kept = [names[row] for row in rows]
    fields: dict[str, int] = {}
    part.members = places[rows]
    part.members["field"] = [
        fields.setdefault(name, len(fields))
        for family in families
        for name in _safe_fields(*[tail for _, tail in family])
    ]
    part.text, part.name_sizes = b"".join(kept), _ints(map(len, kept))
    part.member_counts = _ints(map(len, families))
    tails = _ints([len(family[0][1]) for family in families])
    part.key_sizes = _ints(map(len, pictures)) - tails - (tails > 0)
    part.labels = np.full(len(families), NO_LABEL, np.int64)
    if classifier:
        part.labels[:] = [classes.get(classifier(name), NO_LABEL) for name in pictures]
    part.fields, part.classes = list(fields), [os.fsdecode(name) for name in classes]
    return part


def description_of(name: bytes) -> str:
    """What to call a file that is passed over."""
    extension = extension_of(name)
    return f".{extension.decode()}" if extension else "with no extension"


def holding_folder(root: bytes, name: bytes) -> bytes:
    """The name of the folder that `name`, a path from `root`, lies directly in."""
    folder = os.path.basename(os.path.dirname(name))
    return os.path.basename(root) if folder in (b"", b".", b"..") else folder


def _ints(values: Iterable[int]) -> Ints:
    return np.fromiter(values, np.int64)


def _rejected(part: Part, names: Sequence[bytes], family: Family, faults: dict[int, str]) -> bool:
    picture = family[0][0]
    row = next((row for row, _ in family if row in faults), None)
    if row is None:
        return False
    reason = faults[row] if row == picture else f"its sidecar {os.fsdecode(names[row])}: {faults[row]}"
    name, path = os.fsdecode(names[picture]), part.container.path
    in_tar = part.container.kind == "tar"
    part.rejects.append(
        Reject(path, name, reason) if in_tar else Reject(os.path.join(path, name), None, reason)
    )
    return True


@lru_cache(maxsize=1024)
def _safe_fields(picture: bytes, *sidecars: bytes) -> tuple[str, ...]:
    """The picture's extension, then a distinct field for each sidecar that every reader takes as it is."""
    wanted = [_safe_field(tail) for tail in sidecars]
    taken = {RENAMED_PREFIX + name for name in wanted if name in NEW_EXTENSIONS.values()}
    fields = [clean(picture.rpartition(b".")[2]).lower()]
    number = 1
    for name in wanted:
        candidate = name
        while candidate in taken:
            number += 1
            candidate = f"{number}.{name}"  # in front, because readers decode by the last extension
        taken.add(candidate)
        fields.append(candidate)
    return tuple(fields)


def _safe_field(tail: bytes) -> str:
    name = re.sub(
        r"^__+|__+$", "_", clean(tail).lower()
    )  # webdataset keeps `__key__` and its like for itself
    if len(name.encode()) > MAX_FIELD_BYTES:
        extension = extension_of(name.encode())
        suffix = b"." + extension if extension else b""
        name = (shorten(name.encode(), MAX_FIELD_BYTES - len(suffix)) + suffix).decode()
    return name or "_"
