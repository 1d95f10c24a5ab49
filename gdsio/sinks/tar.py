"""The one tar writer: lays a batch out as USTAR, wherever its pictures' bytes are."""

from dataclasses import dataclass

import numpy as np

from gdsio.columns import Bytes, Ints, Spans, bounds_of, round_up
from gdsio.cuda.buffers import ALIGNMENT
from gdsio.sinks.entries import Entries
from gdsio.storage.appending import Placement

BLOCK = 512
NAME_BYTES = 100
_SIZE, _CHECKSUM = slice(124, 135), slice(148, 154)
# Mode 644, owned by root, dated 1970: the same samples always give the same bytes.
_FIELDS = bytes(NAME_BYTES) + b"0000644\0" + b"0000000\0" * 2 + bytes(12) + b"00000000000\0" + b" " * 8 + b"0"
_TEMPLATE = np.frombuffer((_FIELDS.ljust(257, b"\0") + b"ustar\0" + b"00").ljust(BLOCK, b"\0"), np.uint8)


@dataclass(frozen=True)
class Layout:
    """A run of whole members, in the order written: each sample's picture, then its sidecars."""

    size: int
    placements: list[Placement]
    names: list[bytes]
    fields: list[bytes]
    owners: Ints
    offsets: Ints  # of each member's data, from the start of the run
    sizes: Ints


def lay_out(entries: Entries) -> Layout:
    count = len(entries)
    names = entries.picture_names() + entries.sidecar_names()
    fields = [entries.extension] * count + entries.fields
    sizes = np.concatenate([entries.files.sizes, np.fromiter(map(len, entries.sidecars), np.int64)])
    owners = np.concatenate([np.arange(count), entries.owners])
    order = np.argsort(owners, kind="stable")
    bounds = bounds_of(BLOCK + round_up(sizes[order], BLOCK))
    starts = np.empty_like(sizes)
    starts[order] = bounds[:-1]

    frame = np.frombuffer(b"".join([_headers(names, sizes).data, *entries.sidecars]), np.uint8)
    frame_sizes = np.concatenate([np.full(len(names), BLOCK), sizes[count:]])
    placements = [
        (
            Spans(frame, bounds_of(frame_sizes)[:-1], frame_sizes),
            np.concatenate([starts, starts[count:] + BLOCK]),
        ),
        (entries.files, starts[:count] + BLOCK),
    ]
    names, fields = ([column[member] for member in order.tolist()] for column in (names, fields))
    return Layout(
        int(bounds[-1]), placements, names, fields, owners[order], bounds[:-1] + BLOCK, sizes[order]
    )


def end_size(written: int) -> int:
    """The zeros that end a tar: two blocks, and as many more as make its last write an aligned one."""
    return int(round_up(written + 2 * BLOCK, ALIGNMENT)) - written


def _headers(names: list[bytes], sizes: Ints) -> Bytes:
    assert max(map(len, names)) <= NAME_BYTES and sizes.max() < 8**11, "sources limit keys and member sizes"
    text = np.array(names, f"S{NAME_BYTES}").view(np.uint8).reshape(-1, NAME_BYTES)
    digits = _octal(sizes, _SIZE)
    checksums = int(_TEMPLATE.sum()) + text.sum(axis=1, dtype=np.int64) + digits.sum(axis=1, dtype=np.int64)
    headers = np.tile(_TEMPLATE, (len(names), 1))
    headers[:, :NAME_BYTES], headers[:, _SIZE] = text, digits
    headers[:, _CHECKSUM], headers[:, _CHECKSUM.stop] = _octal(checksums, _CHECKSUM), 0
    return headers


def _octal(values: Ints, field: slice) -> Bytes:
    shifts = 3 * np.arange(field.stop - field.start)[::-1]
    return np.asarray((values[:, None] >> shifts & 7) + ord("0"), np.uint8)
