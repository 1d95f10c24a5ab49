"""The write stage. A unit's batches are written in order, and different units in parallel."""

import contextlib
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from gdsio._util.threads import Threads, in_order
from gdsio.errors import Reject
from gdsio.pipeline import Engine
from gdsio.pipeline.stats import Stats
from gdsio.sinks.entries import Entries
from gdsio.sinks.record.destination import Destination
from gdsio.sinks.units import UnitWriter

# Writes to one file are serial, so look far enough ahead to reach the next few shards.
BATCHES_AHEAD = 12


@dataclass(frozen=True)
class UnitBatch:
    """The samples of a batch that belong to one unit."""

    unit: int
    entries: Entries
    rejects: list[Reject]
    filtered: list[Reject]
    is_video: bool = False  # whose frames count as one sample of the plan

    def __len__(self) -> int:
        return 1 if self.is_video else len(self.entries) + len(self.rejects) + len(self.filtered)


@dataclass(frozen=True)
class Progress:
    """Samples that have just been written, rejected or filtered out."""

    samples: int
    rejects: Sequence[Reject] = ()
    notes: Sequence[str] = ()
    is_behind: bool = False  # whether another process has done samples that are not yet counted


class WriteStage:
    def __init__(
        self, destination: Destination, run_dir: Path, to: str, engine: Engine, unit_sizes: list[int]
    ) -> None:
        self._to, self._engine, self._unit_sizes = to, engine, unit_sizes
        self._new_writer = partial(UnitWriter, destination, run_dir, to, engine.create, engine.to_host)
        self._threads = Threads(BATCHES_AHEAD, "gdsio-write")
        self._open: dict[int, UnitWriter] = {}

    def store(self, batches: Iterable[UnitBatch]) -> Iterator[Progress]:
        """Progress is not held back, or it would come in a burst at the end and inflate the steady rate."""
        return in_order(self._submit(batches), BATCHES_AHEAD, eager=True)

    def _submit(self, batches: Iterable[UnitBatch]) -> Iterator[Future[Progress]]:
        previous, left = None, 0
        for batch in batches:
            left = (left or self._unit_sizes[batch.unit]) - len(batch)
            write = self._threads.submit(self._write, batch, previous, not left)
            previous = write if left else None
            yield write

    def _write(self, batch: UnitBatch, previous: Future[Progress] | None, is_last: bool) -> Progress:
        engine = self._engine
        if previous:
            previous.result()  # raises if that write failed, so a unit with a hole is never committed
        with engine.meter.stage("write"):
            if not previous:
                self._open[batch.unit] = self._new_writer()
            writer = self._open[batch.unit]
            with engine.turn if self._to == "shards" else contextlib.nullcontext():  # files are I/O bound
                writer.add(batch.entries, batch.rejects, batch.filtered)
            if is_last:
                writer.commit(batch.unit)
                engine.meter.add(Stats(written_over=Counter({writer.output.route: writer.output.size})))
                del self._open[batch.unit]
        return Progress(len(batch), batch.rejects)

    def close(self) -> None:
        self._threads.close()
        for writer in self._open.values():
            writer.close()
