"""What a run did, from evidence."""

import dataclasses
import logging
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from gdsio.errors import Reject
from gdsio.job.maker import Step
from gdsio.text import printable

_log = logging.getLogger("gdsio")
_REJECTS_LOGGED = 5
_STEADY_SHARES = (0.15, 0.85)  # leaves out warming up, and the queues emptying at the end
_SHORTEST_STEADY_SECONDS = 0.5


@dataclass(frozen=True, kw_only=True)
class Report:
    """The result of `convert`. With `part`, the counts are those of that part. See docs/convert.md."""

    dest: str
    planned: int
    converted: int
    already_done: int
    rejected: int
    ignored: int
    shards: int
    finished: bool
    dry_run: bool
    seconds: float
    images_per_second: float
    steady_images_per_second: float
    device: str
    codec: str
    read_route: str
    write_route: str
    decoded_by: dict[str, int]
    encoded_by: dict[str, int]
    stages: dict[str, float]
    slowest_stage: str | None
    fallback: str | None
    notes: list[str]

    def to_dict(self) -> dict[str, Any]:
        """The object that `--json` prints."""
        return dataclasses.asdict(self)


class Watcher:
    """Follows a run's steps: tells the caller, logs the first rejects, and times the steady rate."""

    def __init__(self, done: int, total: int, progress: Callable[[int, int], None] | None) -> None:
        self._before, self._done, self._total, self._progress = done, done, total, progress
        self._logged = 0
        self._steady: list[tuple[float, int]] = []  # the first and the last mark
        self.notes: dict[str, None] = {}
        self(Step(0))

    def __call__(self, step: Step) -> None:
        self._done, now = self._done + step.samples, time.perf_counter()
        self.notes |= dict.fromkeys(step.notes)
        self.log(step.rejects)
        share = (self._done - self._before) / max(self._total - self._before, 1)
        if _STEADY_SHARES[0] <= share <= _STEADY_SHARES[1]:
            self._steady = [*self._steady[:1], (now, self._done)]
        if self._progress:
            self._progress(self._done, self._total)

    @property
    def steady_rate(self) -> float | None:
        """Samples a second through the middle of the run, if that lasted long enough to tell."""
        seconds = self._steady[-1][0] - self._steady[0][0] if self._steady else 0
        return (
            (self._steady[-1][1] - self._steady[0][1]) / seconds
            if seconds >= _SHORTEST_STEADY_SECONDS
            else None
        )

    def log(self, rejects: Iterable[Reject]) -> None:
        for reject in rejects:
            self._logged += 1
            if self._logged <= _REJECTS_LOGGED:
                _log.warning("rejected %s", printable(str(reject)))
            elif self._logged == _REJECTS_LOGGED + 1:
                _log.warning("further rejects are only listed in rejects.jsonl")
