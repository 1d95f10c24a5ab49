"""Converts units of a stored plan on one device. Parts, GPU workers and Ray actors all use it."""

import dataclasses
import itertools
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, cast

import numpy as np

from gdsio.errors import BadInputError, FilterCode
from gdsio.job.plan.units import Plan
from gdsio.job.run.aligned import AlignedFiles, copied_fields
from gdsio.job.run.batching import unit_batches
from gdsio.job.run.entries import EntryBuilder
from gdsio.job.run.frames import FrameEntries
from gdsio.job.run.stale_sidecars import StaleSidecars
from gdsio.job.run.write_stage import Progress, UnitBatch, WriteStage
from gdsio.job.settings import Settings
from gdsio.pipeline import Choice, open_engine
from gdsio.pipeline.batches import ReadRequest
from gdsio.pipeline.catalog_reader import CatalogReader, Selection
from gdsio.pipeline.engine import BatchInput
from gdsio.pipeline.stats import Stats
from gdsio.sinks.record.destination import Destination
from gdsio.storage.local.durable import disk_errors

if TYPE_CHECKING:  # a job of images does not load the video modules
    from gdsio.pipeline.video.engines import ClipEngine


class UnitRunner:
    def __init__(
        self, destination: Destination, plan: Plan, settings: Settings, choice: Choice, run_dir: Path
    ) -> None:
        self._destination, self._plan, self._settings = destination, plan, settings
        self.choice = self._with_first_encoder(choice, run_dir)
        to = settings.dataset.to
        self._entries = EntryBuilder(plan.catalog, settings)
        self._frames = FrameEntries(plan.catalog, settings)
        self._aligned = AlignedFiles(plan.catalog.fields, settings)
        self._reader = CatalogReader(plan.catalog, str(run_dir / "unpacked"), settings.access)
        self._engine = open_engine(self.choice, settings.recipe)
        self._write_stage = WriteStage(destination, run_dir, to, self._engine, plan.unit_sizes.tolist())
        self._stale = StaleSidecars(
            copied_fields(plan.catalog.fields, settings), resizes=bool(settings.pixels.resize)
        )

    def _with_first_encoder(self, choice: Choice, run_dir: Path) -> Choice:
        """`auto` keeps a job's first encoder, so that its bytes do not depend on who resumes it."""
        chosen = {"device": choice.device, "codec": choice.codec, "encoder": choice.encoder}
        first = self._destination.set_once(f"chosen-{choice.codec}", chosen, run_dir)
        is_auto = self._settings.hardware.encode_on == "auto"
        return dataclasses.replace(choice, encoder=first["encoder"]) if is_auto else choice

    @property
    def slow_share(self) -> float:
        return self._engine.slow_share

    def convert(self, units: Iterable[int], on_progress: Callable[[Progress], None]) -> Stats:
        batches = unit_batches(self._plan, units, self._reader, self._engine, self._settings.encoding)
        position = 0
        with disk_errors(self._destination.path), self._destination.ledger.committing():
            for stored in self._write_stage.store(self._converted(batches)):
                on_progress(Progress(stored.samples, stored.rejects, self._stale.notes + self._aligned.notes))
                if self._plan.shuffle is None:  # or the next call would need every container again
                    self._reader.release(position := position + stored.samples)
        return self._engine.meter.take()

    def _converted(self, batches: Iterator[tuple[Selection, ReadRequest]]) -> Iterator[UnitBatch]:
        engine = self._engine
        ahead = engine.lanes + -(-engine.waiting_batches // engine.convert_scale)
        for batch in itertools.chain.from_iterable(engine.flow(batches, self._convert_batch, ahead)):
            if batch.rejects and self._settings.running.on_error == "stop":
                raise BadInputError(str(batch.rejects[0]))
            self._stale.check(batch.entries)
            yield batch

    def _convert_batch(self, batch: Selection, source: BatchInput) -> list[UnitBatch]:
        if self._settings.frames:
            return [self._convert_video(batch, source)]
        converted = self._engine.convert(source, self._settings.encoding)
        self._reader.fill_inline(batch.samples, converted.sidecars)
        converted = self._aligned.replace(self._engine, batch.samples, converted)
        rejects, units = self._reader.rejects(batch.samples, converted.reasons), batch.order["unit"]
        good = np.ones(len(batch), bool)
        good[list(rejects)] = False
        rows = [row for row in rejects if isinstance(converted.reasons[row].code, FilterCode)]
        filtered = {row: rejects.pop(row) for row in rows}
        return [
            UnitBatch(
                unit,
                self._entries.join(batch.samples, converted, np.flatnonzero(good & (units == unit))),
                [reject for row, reject in rejects.items() if units[row] == unit],
                [each for row, each in filtered.items() if units[row] == unit],
            )
            for unit in dict.fromkeys(units.tolist())
        ]

    def _convert_video(self, batch: Selection, source: BatchInput) -> UnitBatch:
        (clip,) = cast("ClipEngine", self._engine).clips(source, self._settings.encoding)
        self._reader.fill_inline(batch.samples, clip.sidecars)
        bad = list(self._reader.rejects(batch.samples, {0: clip.reason}).values()) if clip.reason else []
        is_filtered = clip.reason and isinstance(clip.reason.code, FilterCode)
        rejects, filtered = ([], bad) if is_filtered else (bad, [])
        entries = self._frames.of(batch.samples, clip)
        return UnitBatch(int(batch.order["unit"][0]), entries, rejects, filtered, is_video=True)

    def close(self) -> None:
        self._reader.close()
        self._write_stage.close()
        self._engine.close()
