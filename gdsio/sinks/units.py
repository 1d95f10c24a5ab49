"""Writes one unit of a job, a shard or as many loose files, and commits it."""

from collections.abc import Callable, Sequence
from pathlib import Path

from gdsio.columns import Spans
from gdsio.errors import Reject
from gdsio.sinks.destination import REJECTS, Destination, UnitResult, reject_lines
from gdsio.sinks.entries import Entries
from gdsio.sinks.files import FileWriter
from gdsio.sinks.shards import ShardWriter
from gdsio.storage.appending import Appender


class UnitWriter:
    def __init__(
        self,
        destination: Destination,
        run: Path,
        to: str,
        create: Callable[[Path], Appender],
        to_host: Callable[[Spans], Spans],
    ) -> None:
        self._destination, self._to = destination, to
        self._stage = stage = destination.stage(run)
        self._rejected, self._open = 0, True
        self.output = (
            ShardWriter(stage, create)
            if to == "shards"
            else FileWriter(stage, destination.path, destination.journal(stage), to_host)
        )

    def add(self, entries: Entries, rejects: Sequence[Reject] = ()) -> None:
        if len(entries):
            self.output.add(entries)
        if rejects:
            with (self._stage / REJECTS).open("ab") as lines:
                lines.write(reject_lines(rejects))
            self._rejected += len(rejects)

    def commit(self, unit: int) -> UnitResult:
        self.output.finish()
        self.close()
        result = UnitResult(
            self.output.samples, self._rejected, self.output.size if self._to == "shards" else 0
        )
        self._destination.commit(unit, self._stage, result)
        return result

    def close(self) -> None:
        if self._open:
            self._open = False
            self.output.close()
