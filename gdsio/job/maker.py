"""Makes units of a stored plan on one device. Every way of sharing out a job only chooses which units."""

import contextlib
import dataclasses
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from gdsio.codec import cpu
from gdsio.columns import Ints, split_by_weight
from gdsio.errors import BadInputError, Reject
from gdsio.job.plan import Plan
from gdsio.job.settings import Settings
from gdsio.parallel import in_order
from gdsio.pipeline import Choice, open_engine
from gdsio.pipeline.engine import Source
from gdsio.pipeline.entries import Joiner
from gdsio.pipeline.requests import Requester, read_sizes
from gdsio.pipeline.tally import Tally
from gdsio.sinks.destination import Destination
from gdsio.sinks.entries import Entries
from gdsio.sinks.units import UnitWriter
from gdsio.sources import Samples
from gdsio.storage.durable import disk_errors

_WRITERS, _WRITES_AHEAD = 4, 8
_UNITS_UNPACKED_AHEAD = 4
_PICTURE_FIELDS = (b"png", b"jpg", b"jpeg", b"webp", b"tif", b"tiff", b"bmp", b"gif")


@dataclass(frozen=True)
class Step:
    """Samples that were just dealt with."""

    samples: int
    rejects: Sequence[Reject] = ()
    notes: Sequence[str] = ()


@dataclass(frozen=True)
class _Batch:
    samples: Samples
    units: Ints  # of each sample


@dataclass(frozen=True)
class _Piece:
    """One unit's share of a batch."""

    unit: int
    entries: Entries
    rejects: list[Reject] = field(default_factory=list)

    def __len__(self) -> int:
        return len(self.entries) + len(self.rejects)


class Maker:
    def __init__(
        self, destination: Destination, plan: Plan, settings: Settings, choice: Choice, run: Path
    ) -> None:
        self._destination, self._plan, self._settings, self._run = destination, plan, settings, run
        self.choice = self._as_recorded(choice)
        self._joiner = Joiner(plan.catalog, settings.encoding, with_labels=settings.dataset.to == "shards")
        self._requester = Requester(plan.catalog, str(run / "unpacked"))
        self._writers = ThreadPoolExecutor(_WRITERS, "gdsio-write")
        self._open: dict[int, UnitWriter] = {}
        self._watch_sidecars = settings.pixels.resize is not None
        self._engine = open_engine(self.choice, settings.recipe)

    def _as_recorded(self, choice: Choice) -> Choice:
        """`auto` keeps a job's first encoder, so that its bytes do not depend on who resumes it."""
        chosen = {"device": choice.device, "codec": choice.codec, "encoder": choice.encoder}
        first = self._destination.remember(f"chosen-{choice.codec}", chosen, self._run)
        is_auto = self._settings.hardware.encode_on == "auto"
        return dataclasses.replace(choice, encoder=first["encoder"]) if is_auto else choice

    def make(self, units: Sequence[int], on_step: Callable[[Step], None]) -> Tally:
        needed_by = self._compressed_tars(units)
        with disk_errors(self._destination.path):
            converted = self._engine.flow(self._requests(units), self._convert)
            for step, finished in in_order(self._writes(converted), _WRITES_AHEAD):
                on_step(step)
                for tar in (
                    self._plan.containers(finished) & needed_by.keys()
                    if needed_by and finished is not None
                    else ()
                ):
                    needed_by[tar] -= 1
                    if not needed_by[tar]:
                        self._requester.release(tar)
        return self._engine.meter.take()

    def _compressed_tars(self, units: Sequence[int]) -> Counter[int]:
        """How many of `units` need each compressed tar. A shuffled job keeps them all until it ends."""
        compressed = self._requester.compressed if self._plan.shuffle is None else set()
        return Counter(
            tar for unit in (units if compressed else ()) for tar in self._plan.containers(unit) & compressed
        )

    def _requests(self, units: Sequence[int]) -> Iterator[tuple[_Batch, Source]]:
        for numbers, owners in self._batches(units):
            samples = self._plan.catalog.samples.take(numbers)
            yield _Batch(samples, owners), self._requester.request(samples, np.zeros(len(numbers), np.uint64))

    def _batches(self, units: Sequence[int]) -> Iterator[tuple[Ints, Ints]]:
        """Full batches, even where units are small: each batch's samples, and their units."""
        waiting = np.empty((3, 0), np.int64)
        for place, unit in enumerate(units):
            for later in units[place : place + _UNITS_UNPACKED_AHEAD] if self._requester.compressed else ():
                self._requester.unpack_ahead(sorted(self._plan.containers(later)))
            for numbers in self._plan.windows(unit):
                weights = read_sizes(self._plan.catalog.samples.take(numbers))
                waiting = np.hstack([waiting, [numbers, np.full(len(numbers), unit), weights]])
                *full, rest = split_by_weight(waiting[2], self._engine.batch_bytes, self._engine.batch_images)
                yield from ((waiting[0, part], waiting[1, part]) for part in full)
                waiting = waiting[:, rest]
        if waiting.size:
            yield waiting[0], waiting[1]

    def _convert(self, batch: _Batch, source: Source) -> list[_Piece]:
        converted = self._engine.convert(source, self._settings.encoding)
        self._requester.complete(batch.samples, converted.sidecars)
        rejects = {
            row: self._requester.reject(batch.samples, row, why)
            for row, why in sorted(converted.reasons.items())
        }
        good = np.ones(len(batch.units), bool)
        good[list(rejects)] = False
        return [
            _Piece(
                unit,
                self._joiner.join(batch.samples, converted, np.flatnonzero(good & (batch.units == unit))),
                [reject for row, reject in rejects.items() if batch.units[row] == unit],
            )
            for unit in dict.fromkeys(batch.units.tolist())
        ]

    def _writes(self, converted: Iterator[list[_Piece]]) -> Iterator[Future[tuple[Step, int | None]]]:
        """A unit's pieces are written one after another, and different units side by side."""
        previous, left = None, 0
        for pieces in converted:
            for piece in pieces:
                if piece.rejects and self._settings.running.on_error == "stop":
                    raise BadInputError(str(piece.rejects[0]))
                left = (left or int(np.diff(self._plan.bounds[piece.unit : piece.unit + 2])[0])) - len(piece)
                write = self._writers.submit(self._write, piece, previous, not left)
                previous = write if left else None
                yield write

    def _write(
        self, piece: _Piece, previous: Future[tuple[Step, int | None]] | None, last: bool
    ) -> tuple[Step, int | None]:
        engine = self._engine
        if previous:
            previous.result()  # which raises if that piece failed, so a unit with a hole is never committed
        with engine.meter.stage("write"):
            if not previous:
                to = self._settings.dataset.to
                self._open[piece.unit] = UnitWriter(
                    self._destination, self._run, to, engine.create, engine.to_host
                )
            writer = self._open[piece.unit]
            writer.add(piece.entries, piece.rejects)
            if last:
                writer.commit(piece.unit)
                engine.meter.add(Tally(written_over=Counter({writer.output.route: writer.output.size})))
                del self._open[piece.unit]
        return Step(
            len(piece), piece.rejects, self._sidecar_notes(piece.entries)
        ), piece.unit if last else None

    def _sidecar_notes(self, entries: Entries) -> list[str]:
        if not self._watch_sidecars or not any(
            name.endswith(_PICTURE_FIELDS) for name in set(entries.fields)
        ):
            return []
        for owner, name, data in zip(entries.owners, entries.fields, entries.sidecars, strict=True):
            with contextlib.suppress(cpu.BadImage):
                found = cpu.describe(data) if name.endswith(_PICTURE_FIELDS) else None
                if found and [found.width, found.height] != entries.sizes[owner].tolist():
                    self._watch_sidecars = False
                    kind = name.decode(errors="replace")
                    return [f"sidecar images (.{kind}) are copied unchanged, so their size no longer matches"]
        return []

    def close(self) -> None:
        self._requester.close()
        self._writers.shutdown(cancel_futures=True)
        for writer in self._open.values():
            writer.close()
        self._engine.close()
