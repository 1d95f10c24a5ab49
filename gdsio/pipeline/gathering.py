"""Copying a batch's samples out of windows, with no Python for each."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise, starmap

import numpy as np

from gdsio._util.columns import Array, Bytes, Ints, Spans, bounds_of, expand_ranges, round_up
from gdsio._util.threads import waiting
from gdsio.cuda.spans import place
from gdsio.pipeline.batches import RawBatch, Reasons
from gdsio.pipeline.engine import Engine
from gdsio.pipeline.gpu.engine import GpuEngine
from gdsio.pipeline.long_reads import NO_CHECKSUM
from gdsio.pipeline.stats import Stats
from gdsio.storage.buffers import recycled
from gdsio.storage.local import checked_reads, gpu_checksums
from gdsio.transform.rng import Seeds

# A window is copied from as a table with rows of this size, so that one `take` moves a whole batch.
ROW_BYTES = 1024
_GPU_ALIGNMENT = 16


@dataclass(frozen=True)
class Window:
    numbers: Ints  # of its samples, ascending
    batch: RawBatch  # on a GPU, or in a host buffer of whole rows with one to spare
    checksums: Ints  # by member, or NO_CHECKSUM


def _members_of(batch: RawBatch, rows: Ints) -> tuple[Ints, Ints]:
    counts = batch.first[rows + 1] - batch.first[rows]
    return expand_ranges(batch.first[rows], counts), counts


def _reasons_of(batch: RawBatch, rows: Ints, start: int) -> Reasons:
    bad = np.flatnonzero(np.isin(rows, list(batch.reasons))).tolist() if batch.reasons else []
    return {start + at: batch.reasons[int(rows[at])] for at in bad}


def gather(
    engine: Engine, parts: Sequence[tuple[Window, Ints]], seeds: Seeds, memory: str | None
) -> RawBatch:
    """These samples of these windows, in the memory that the engine works from best, or in the caller's."""
    columns, reasons, start = [], Reasons(), 0
    for window, numbers in parts:
        rows = np.searchsorted(window.numbers, numbers)
        members, counts = _members_of(window.batch, rows)
        found = window.batch.members[members]
        columns.append((counts, found.offsets, found.sizes, window.checksums[members]))
        reasons |= _reasons_of(window.batch, rows, start)
        start += len(rows)
    counts, offsets, sizes, checksums = (np.concatenate(column) for column in zip(*columns, strict=True))
    buffers = [window.batch.members.buffer for window, _ in parts]
    cuts = bounds_of(np.array([len(own[1]) for own in columns]))
    copy = _copied_on_host if isinstance(buffers[0], np.ndarray) else _copied_on_gpu
    batch = RawBatch(copy(engine, buffers, cuts, offsets, sizes, memory), bounds_of(counts), seeds, reasons)
    if memory == "gpu":
        batch.members = _on_gpu(engine, batch.members, for_caller=True)
    if len(checked := np.flatnonzero(checksums != NO_CHECKSUM)):
        for member in checked[_crcs_of(engine, batch.members[checked]) != checksums[checked]].tolist():
            row = int(np.searchsorted(batch.first, member, "right")) - 1
            sidecar = "" if member == batch.first[row] else "one of its sidecars: "
            reasons.setdefault(row, checked_reads.WRONG_CHECKSUM.prefixed(sidecar))
    return batch


def _copied_on_host(
    engine: Engine, buffers: list[Array], cuts: Ints, offsets: Ints, sizes: Ints, memory: str | None
) -> Spans:
    """The members from `cuts[i]` to `cuts[i + 1]` lie in `buffers[i]`."""
    first_rows, within = np.divmod(offsets, ROW_BYTES)
    row_counts = -(-(within + sizes) // ROW_BYTES)
    bounds = bounds_of(row_counts)
    buffer = _host_buffer(engine, int(bounds[-1]) * ROW_BYTES, for_caller=memory == "host")
    with waiting():
        rows, table = expand_ranges(first_rows, row_counts), buffer.reshape(-1, ROW_BYTES)
        for source, (start, stop) in zip(buffers, pairwise(bounds[cuts].tolist()), strict=True):
            # "raise" would copy twice
            source.reshape(-1, ROW_BYTES).take(rows[start:stop], 0, table[start:stop], "clip")
    engine.meter.add(Stats(read_over=Counter(compat=buffer.nbytes)))
    return Spans(buffer, bounds[:-1] * ROW_BYTES + within, sizes)


def _copied_on_gpu(
    engine: Engine, buffers: list[Array], cuts: Ints, offsets: Ints, sizes: Ints, memory: str | None
) -> Spans:
    assert isinstance(engine, GpuEngine)
    bounds = bounds_of(round_up(sizes, _GPU_ALIGNMENT))
    with engine.gpu.stream() as stream:
        buffer = engine.gpu.buffer(bounds[-1], for_caller=memory == "gpu")
        for source, own in zip(buffers, starmap(slice, pairwise(cuts.tolist())), strict=True):
            place(stream, Spans(source, offsets[own], sizes[own]), buffer, bounds[own])
    return Spans(buffer, bounds[:-1], sizes)


def _host_buffer(engine: Engine, nbytes: int, *, for_caller: bool) -> Bytes:
    if not isinstance(engine, GpuEngine):
        return recycled(nbytes)
    with engine.gpu.stream():
        return engine.gpu.host_buffer(nbytes, for_caller=for_caller)


def _on_gpu(engine: Engine, spans: Spans, *, for_caller: bool = False) -> Spans:
    assert isinstance(engine, GpuEngine)
    with engine.gpu.stream() as stream:
        return engine.gpu.upload(stream, spans, for_caller=for_caller)


def _crcs_of(engine: Engine, spans: Spans) -> Ints:
    if not isinstance(engine, GpuEngine):
        return checked_reads.crcs_of(spans)
    spans = _on_gpu(engine, spans)
    with engine.gpu.stream() as stream:
        return gpu_checksums.crcs_of(stream, spans)
