"""Makes a reader's batches from their samples' bytes: images, labels and fields, without the bad ones."""

import dataclasses
import logging
from dataclasses import dataclass

import numpy as np

from gdsio._util.columns import Array, Ints, Records, bounds_of, pick
from gdsio.catalog import NO_LABEL, Catalog, Samples, parse_label
from gdsio.errors import Reject
from gdsio.loading.aligned import ByName, load_aligned
from gdsio.loading.batch import Batch, images_of, take
from gdsio.loading.geometry import BatchGeometry
from gdsio.loading.lazy_batch import LazyBatch, Members
from gdsio.options import ArrayFormat
from gdsio.pipeline import Engine
from gdsio.pipeline.aligned import files_at, places_of
from gdsio.pipeline.batches import ReadRequest, Reasons
from gdsio.pipeline.catalog_reader import CatalogReader, sidecar_rows
from gdsio.pipeline.engine import BatchInput

_log = logging.getLogger("gdsio")


@dataclass(frozen=True)
class BatchSettings:
    """What a reader's batches hold."""

    batch_size: int
    form: ArrayFormat
    prefetch: int | None
    memory: str | None  # where undecoded bytes go, or None to decode
    places_labels: bool


@dataclass(frozen=True)
class Prefetched:
    """One batch of an epoch, which is None if all its samples were bad, and its rejects by sample."""

    batch: Batch | None
    rejects: dict[int, Reject]
    labels: Array = None  # in the same kind of memory as the images, with `places_labels`
    bucket: int | None = None


@dataclass(frozen=True)
class Run:
    """Several batches that are decoded together, since decoders want more than a training step does."""

    order: Records  # as from `Epoch.order`
    samples: Samples
    epoch: int
    refill: bool

    @property
    def buckets(self) -> Ints | None:
        return self.order["bucket"] if "bucket" in (self.order.dtype.names or ()) else None


class Assembler:
    def __init__(
        self, catalog: Catalog, reader: CatalogReader, engine: Engine, settings: BatchSettings
    ) -> None:
        self._catalog, self._reader, self._engine, self._settings = catalog, reader, engine, settings
        self._cls = catalog.cls_field
        self._warned_of_labels = False

    def load(self, run: Run, source: BatchInput) -> list[Prefetched]:
        counts = np.bincount(np.arange(len(run.order)) // self._settings.batch_size).tolist()
        loaded = self._engine.load(source, self._settings.form, counts)
        self._reader.fill_inline(run.samples, sidecars := loaded.sidecars)
        images = images_of(loaded, counts, self._engine)
        geometry = BatchGeometry(self._engine.recipe, loaded.geometry, source.seeds, loaded.frame_indices)
        reasons, aligned = loaded.reasons, None
        if self._engine.recipe.aligned:
            places = places_of(run.samples, self._engine.recipe.aligned.places_in(self._catalog.fields))
            files = files_at(sidecars, places)
            form, buckets = self._settings.form, run.buckets
            aligned, more = load_aligned(self._engine, form, files, geometry, counts, reasons, buckets)
            reasons = reasons | more
        return self._assemble(run, images, sidecars, sidecars, reasons, geometry, aligned)

    def fetch(self, work: tuple[Run, BatchInput]) -> list[Prefetched]:
        run, raw = work
        if isinstance(raw, ReadRequest):
            raw = self._engine.fetch(raw, to_gpu=self._settings.memory == "gpu")
        is_label = run.samples.members["field"][sidecar_rows(run.samples)[0]] == self._cls
        labels = iter(self._engine.to_host(raw.sidecars[is_label]).tolist())
        on_host, views = [next(labels) if each else b"" for each in is_label.tolist()], raw.sidecars.views()
        for sidecars in (on_host, views):
            self._reader.fill_inline(run.samples, sidecars)
        files, size = raw.images.views(), self._settings.batch_size
        images = [files[start : start + size] for start in range(0, len(files), size)]
        return self._assemble(run, images, views, on_host, raw.reasons)

    def _labels(self, listed: Ints, members: Members, sidecars: list[bytes], bad: Reasons) -> Ints:
        owners, is_label = members.owners, members.fields == self._cls
        places = np.flatnonzero(is_label & ~np.isin(owners, list(bad)) if bad else is_label)
        labels = listed.copy()
        texts = pick(sidecars, places)
        try:
            labels[owners[places]] = list(map(int, texts))  # as `parse_label` begins, with no call for each
        except (ValueError, OverflowError):
            labels[owners[places]] = list(map(self._parse_label, texts))
        return labels

    def _parse_label(self, text: bytes) -> int:
        if (label := parse_label(text)) is None and not self._warned_of_labels:
            self._warned_of_labels = True
            _log.warning("a .cls member holds %r, not a class number; such samples get label -1", text[:40])
        return NO_LABEL if label is None else label

    def _assemble(
        self,
        run: Run,
        images: list[Array],
        sidecars: list[Array],
        on_host: list[bytes],
        reasons: Reasons,
        geometry: BatchGeometry | None = None,
        aligned: list[tuple[ByName, ByName]] | None = None,
    ) -> list[Prefetched]:
        """`on_host` are the sidecars again, of which only the labels are needed."""
        samples, size = run.samples, self._settings.batch_size
        sidecar_members, owners = sidecar_rows(samples)
        fields = samples.members["field"][sidecar_members]
        members = Members(samples.keys, owners, fields, sidecars, self._catalog.fields)
        labels = self._labels(samples.labels, members, on_host, reasons)
        numbers, padded = run.order["sample"].copy(), run.order["padded"].copy()
        steps, rejects = [], self._reader.rejects(samples, reasons) if reasons else {}
        for number, own in enumerate(images):
            rows = slice(number * size, (number + 1) * size)
            masks, pairs = aligned[number] if aligned else ({}, {})
            batch = LazyBatch(
                members[rows],
                images=own,
                labels=labels[rows],
                indices=numbers[rows],
                padded=padded[rows],
                _geometry=None if geometry is None else geometry[rows],
                masks=masks,
                pairs=pairs,
            )
            bad = [row for row in rejects if rows.start <= row < rows.stop]
            kept = self._without(batch, np.array(bad) - rows.start, run.refill) if bad else batch
            bucket = None if run.buckets is None else int(run.buckets[rows.start])
            steps.append(Prefetched(kept, {int(numbers[row]): rejects[row] for row in bad}, bucket=bucket))
        return self._with_labels(steps)

    def _with_labels(self, steps: list[Prefetched]) -> list[Prefetched]:
        """Labels in torch's own GPU memory would be safe on one stream only. The engine's is safe on any."""
        columns = [step.batch.labels if step.batch else np.empty(0, np.int64) for step in steps]
        if not self._settings.places_labels or not len(labels := np.concatenate(columns)):
            return steps
        if self._settings.memory != "host":
            labels = self._engine.stack([labels])[0]
        bounds = bounds_of(np.array(list(map(len, columns)))).tolist()
        return [
            dataclasses.replace(step, labels=labels[start:stop])
            for step, start, stop in zip(steps, bounds, bounds[1:], strict=False)
        ]

    def _without(self, batch: Batch, bad: Ints, refill: bool) -> Batch | None:
        rows = np.arange(len(batch))
        if not len(good := np.delete(rows, bad)):
            return None
        if not refill:
            return self._take(batch, good)
        rows[bad] = np.resize(good, len(bad))
        filled = self._take(batch, rows)
        filled.padded[bad] = True
        return filled

    def _take(self, batch: Batch, rows: Ints) -> Batch:
        return take(batch, rows, self._engine, decoded=not self._settings.memory)

    def repeated(self, batch: Batch) -> Prefetched:
        """A full batch of these samples, over and over."""
        full = self._take(batch, np.resize(np.arange(len(batch)), self._settings.batch_size))
        return self._with_labels([Prefetched(full, {})])[0]
