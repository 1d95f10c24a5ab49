"""Every sample's label, without reading an image."""

import logging
from collections.abc import Iterator

import numpy as np

from gdsio._util.columns import Ints, Mask, Records, Spans, bounds_of, records
from gdsio._util.threads import Threads, ordered_map
from gdsio.catalog import INLINE, NO_LABEL, Catalog, Samples, parse_label
from gdsio.pipeline.batches import ReadRequest
from gdsio.pipeline.catalog_reader import BatchLimits, CatalogReader, Selection, read_sizes
from gdsio.pipeline.scanning import as_samples
from gdsio.storage.local import posix_reads
from gdsio.storage.local.small_reads import read_small

_log = logging.getLogger("gdsio")
_PART = 1 << 14
_THREADS, _MOST_DIGITS = 4, 9
_MOST_GAP = 16 << 10  # labels this close together are read along with the images between them
_LOCAL_BYTES, _OTHER_BYTES = 16 << 20, 128 << 20  # of a batch


def read_targets(catalog: Catalog) -> Ints:
    """As the batches have them. A `.cls` member that cannot be read or parsed gives NO_LABEL."""
    samples, labels = catalog.samples, catalog.samples.labels.copy()
    if "cls" not in catalog.fields:
        return labels
    field, inline = catalog.cls_field, np.frombuffer(catalog.inline, np.uint8)
    is_stored = np.zeros(len(samples), bool)
    for start in range(0, len(samples), _PART):
        bounds = samples.first_member[start : start + _PART + 1]
        rows, owners = _label_members(samples, bounds, field)
        members = samples.members.take(rows)
        is_inline = members["container"] == INLINE
        texts = Spans(inline, members["offset"], members["size"])[is_inline]
        labels[start + owners[is_inline]] = _parse(texts)
        is_stored[start + owners[~is_inline]] = True
    if is_stored.any():
        _log.info("reading the labels of %d samples from their .cls members", is_stored.sum())
        with CatalogReader(catalog) as reader, Threads(_THREADS, "gdsio-labels") as threads:
            reader.schedule(_order(is_stored))
            parts = reader.batches(_order(is_stored), _limits(reader))
            requests = ((part, reader.request(_labels_alone(part.samples, field))) for part in parts)
            for part, found in ordered_map(threads, _read, requests, _THREADS):
                labels[part.order["sample"]] = found
                reader.release(part.stop)
    return labels


def _label_members(samples: Samples, bounds: Ints, field: int) -> tuple[Ints, Ints]:
    """The last `.cls` of each sample between these `first_member`s that has one, and that sample's place."""
    is_label = samples.members["field"][bounds[0] : bounds[-1]] == field
    is_label[bounds[:-1] - bounds[0]] = False  # an image, whatever its name
    rows = bounds[0] + np.flatnonzero(is_label)
    owners = np.searchsorted(bounds, rows, "right") - 1
    is_last = np.diff(owners, append=len(bounds)) != 0
    return rows[is_last], owners[is_last]


def _order(is_wanted: Mask) -> Iterator[Records]:
    for start in range(0, len(is_wanted), _PART):
        yield records(sample=start + np.flatnonzero(is_wanted[start : start + _PART]))


def _limits(reader: CatalogReader) -> BatchLimits:
    """Images count where they are unpacked or downloaded, and elsewhere only if they are short."""
    if reader.staged or reader.is_remote:
        return BatchLimits(_OTHER_BYTES, _PART)
    return BatchLimits(_LOCAL_BYTES, _PART, weigh=_short_sizes)


def _short_sizes(_: Records, samples: Samples) -> Ints:
    return np.where(samples.members["size"][samples.images] > _MOST_GAP, 0, read_sizes(samples))


def _labels_alone(samples: Samples, field: int) -> Samples:
    return as_samples(samples, *_label_members(samples, samples.first_member, field))


def _read(work: tuple[Selection, ReadRequest]) -> tuple[Selection, Ints]:
    part, request = work
    if request.members.read_by(posix_reads.read).all():
        reads, holder = request.members.merged(_MOST_GAP)
        bounds = bounds_of(reads.sizes)
        failures = read_small(reads, buffer := np.empty(bounds[-1], np.uint8), bounds[:-1])
        offsets = (bounds[:-1] - reads.offsets)[holder] + request.members.offsets
        found = request.with_bytes(Spans(buffer, offsets, request.members.sizes), failures)
    else:
        found = request.read()
    is_read, labels = np.ones(len(part), bool), np.full(len(part), NO_LABEL)
    is_read[list(found.reasons)] = False
    labels[is_read] = _parse(found.members[is_read])
    return part, labels


def _parse(texts: Spans) -> Ints:
    """Digits, perhaps with a line feed, are parsed as columns. Each other text is parsed once."""
    labels, is_number = np.zeros(len(texts), np.int64), (texts.sizes > 0) & (texts.sizes <= _MOST_DIGITS)
    for place in range(texts.sizes.max(initial=0, where=is_number)):
        rows = np.flatnonzero(is_number & (texts.sizes > place))
        characters = texts.buffer[texts.offsets[rows] + place]
        is_digit = (digits := characters - ord("0")) < 10
        is_number[rows] = is_digit | (
            (characters == ord("\n")) & (texts.sizes[rows] == place + 1) & (place > 0)
        )
        labels[rows] = np.where(is_digit, 10 * labels[rows] + digits, labels[rows])
    others = texts[~is_number].tolist()
    parsed = {text: NO_LABEL if (label := parse_label(text)) is None else label for text in set(others)}
    labels[~is_number] = [parsed[text] for text in others]
    return labels
