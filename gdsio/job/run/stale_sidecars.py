"""Notes on sidecars that are copied unchanged, and so no longer describe their converted images."""

import contextlib
import json
import os
from collections.abc import Iterator, Sequence

import numpy as np

from gdsio.catalog import RENAMED_PREFIX
from gdsio.codec import cpu
from gdsio.sinks.entries import Entries

_IMAGE_FIELDS = (b"png", b"jpg", b"jpeg", b"webp", b"tif", b"tiff", b"bmp", b"gif")
_PARSED_PER_BATCH = 2  # one program wrote a dataset's JSON, so a few samples speak for the rest
_IMAGE_SIZE = (
    "sidecar images (.{}) are copied unchanged, so their size no longer matches their images'; "
    "--masks or --pairs resizes them too"
)
_JSON_SIZE = (
    ".{} sidecars are copied unchanged, so their width and height are no longer their images'; "
    "a shard's .jsonl has both sizes"
)
_JSON_HASH = ".{} sidecars are copied unchanged, so their sha256 is not that of the new image files"


class StaleSidecars:
    """Keeps the first note of each kind."""

    def __init__(self, fields: Sequence[str], *, resizes: bool) -> None:
        names = list(map(os.fsencode, fields))
        images = [name for name in names if resizes and name.endswith(_IMAGE_FIELDS)]
        self._images = {*images, *(RENAMED_PREFIX.encode() + name for name in images)}
        self._has_json = any(name.endswith(b"json") for name in names)
        self._notes: dict[str, str] = {}

    @property
    def notes(self) -> list[str]:
        return list(self._notes.values())

    def check(self, entries: Entries) -> None:
        if _IMAGE_SIZE not in self._notes and (field := _mismatched_image(entries, self._images)):
            self._note(_IMAGE_SIZE, field)
        for kind, field in _stale_json(entries) if self._has_json else ():
            self._note(kind, field)

    def _note(self, kind: str, field: bytes) -> None:
        self._notes.setdefault(kind, kind.format(str(field, errors="replace")))


def _mismatched_image(entries: Entries, images: set[bytes]) -> bytes | None:
    """The field of a sidecar image, such as a mask, that is not the size of its image."""
    for row in np.flatnonzero(np.isin(entries.fields, list(images))).tolist() if images else ():
        with contextlib.suppress(cpu.BadImage):
            found = cpu.describe(entries.sidecars[row])
            if [found.width, found.height] != entries.sizes[entries.owners[row]].tolist():
                return bytes(entries.fields[row])
    return None


def _stale_json(entries: Entries) -> Iterator[tuple[str, bytes]]:
    """The kinds of note that a batch's JSON sidecars call for, such as img2dataset's, with their fields."""
    rows = np.flatnonzero(np.strings.endswith(entries.fields, b"json"))
    resized = rows[(entries.sizes != entries.original_sizes).any(axis=1)[entries.owners[rows]]]
    for row in sorted({*rows[:_PARSED_PER_BATCH].tolist(), *resized[:_PARSED_PER_BATCH].tolist()}):
        found, owner = _json_object(entries.sidecars[row]), entries.owners[row]
        size, original = [found.get("width"), found.get("height")], entries.original_sizes[owner].tolist()
        # The size as stored is the upright one reversed, if EXIF turns the image.
        if size in (original, original[::-1]) and size != entries.sizes[owner].tolist():
            yield _JSON_SIZE, entries.fields[row]
        if found.get("sha256"):
            yield _JSON_HASH, entries.fields[row]


def _json_object(data: bytes) -> dict[str, object]:
    """Empty unless `data` is an object that may hold a size or a hash. Large annotations seldom do."""
    if b'"width"' in data or b'"sha256"' in data:
        with contextlib.suppress(ValueError, RecursionError):
            if isinstance(found := json.loads(data), dict):
                return found
    return {}
