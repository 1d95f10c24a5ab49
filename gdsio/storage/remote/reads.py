"""Reading ranges of remote objects. A failure raises RemoteError, so it never becomes a reject."""

import os
from typing import Any

import numpy as np

from gdsio._util.columns import Spans, bounds_of, expand_ranges
from gdsio.storage.buffers import recycled
from gdsio.storage.ranges import Failures, Ranges
from gdsio.storage.remote.cache import BLOCK_BYTES, Cache
from gdsio.storage.remote.objects import Object, fetch
from gdsio.storage.remote.parallel import run_all

# Reading this much for nothing is cheaper than another request.
_MOST_GAP = 128 << 10
_REQUEST_BYTES, _LONG_REQUEST = 8 << 20, 2 << 20
_ALIGNMENT = 1 << 20  # of the cuts in a long run. A store reads and checks whole blocks of its own


def read(ranges: Ranges) -> tuple[Spans, Failures]:
    """Neighbours share a request, and long runs are split among several."""
    if not len(ranges):
        return Spans.of([]), {}
    reads, holder = ranges.merged(_MOST_GAP)
    bounds = bounds_of(reads.sizes)
    spare, shifts = ranges.spare, bounds[:-1] - reads.offsets
    buffer = recycled(bounds[-1]) if spare is None or len(spare) < bounds[-1] else spare[: bounds[-1]]
    access, ends = ranges.files[reads.file[0]].access, reads.offsets + reads.sizes
    assert access
    step, alignment = (BLOCK_BYTES, BLOCK_BYTES) if access.cache else (_REQUEST_BYTES, _ALIGNMENT)
    origins = reads.offsets - reads.offsets % alignment
    counts = -((origins - ends) // step) * (reads.sizes > 0)
    own = np.repeat(np.arange(len(reads)), counts)
    starts = origins[own] + step * expand_ranges(np.zeros_like(counts), counts)
    starts, stops = np.maximum(starts, reads.offsets[own]), np.minimum(starts + step, ends[own])
    # Prepared in one loop, since the same Python takes much longer on a thread that has just been woken.
    objects = [
        (os.fsdecode(file.path), file.access, Object(file.size, file.mtime_ns)) for file in ranges.files
    ]
    targets = Spans(buffer, starts + shifts[own], stops - starts).views()
    pieces = zip(reads.file[own].tolist(), starts.tolist(), targets, strict=True)
    are_long = bool(bounds[-1] >= _LONG_REQUEST * len(targets))
    run_all(_request, [(*objects[file], *rest) for file, *rest in pieces], access, are_long=are_long)
    return Spans(buffer, shifts[holder] + ranges.offsets, ranges.sizes), {}


def _request(piece: tuple[Any, ...]) -> None:
    url, access, listed, start, target = piece
    if not (access.cache and Cache(access).read(url, listed, start, target)):
        fetch(url, access, listed, start, target)
