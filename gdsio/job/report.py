"""A run's progress and its final report."""

import contextlib
import dataclasses
import logging
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any

from gdsio._util.text import printable
from gdsio.errors import Reject
from gdsio.job.distributed.parts import Part
from gdsio.job.notes import catalog_notes
from gdsio.job.plan.units import Plan
from gdsio.job.run.write_stage import Progress
from gdsio.job.settings import Settings
from gdsio.options import Pixels
from gdsio.pipeline import Choice
from gdsio.pipeline.stats import Stats, route_taken
from gdsio.sinks.record.ledger import UnitResult
from gdsio.storage.gds_probe import nvidia_fs

_log = logging.getLogger("gdsio")
_REJECTS_LOGGED = 5
_STEADY_SHARES = (0.15, 0.85)  # leaves out warming up, and the queues emptying at the end
_SHORTEST_STEADY_SECONDS = 0.5
_HINT_SECONDS, _HINT_SHARE = 5, 0.9
_COUNTER_STEP = 1 << 20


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
    fallback_kinds: dict[str, dict[str, float]] = dataclasses.field(default_factory=dict)
    filtered: int = 0
    bytes_by_route: dict[str, dict[str, int]] = dataclasses.field(default_factory=dict)
    nvidia_fs_bytes: dict[str, int] | None = None

    def to_dict(self) -> dict[str, Any]:
        """The object that `--json` prints."""
        return dataclasses.asdict(self)


class ProgressTracker:
    """Calls the progress callback, logs the first rejects, and measures the steady rate."""

    def __init__(self, done: int, total: int, progress: Callable[[int, int], None] | None) -> None:
        self._before, self._done, self.total, self._progress = done, done, total, progress
        self._logged = 0
        self._steady: list[tuple[float, int]] = []  # the first and the last (time, samples done)
        self.notes: dict[str, None] = {}
        self(Progress(0))

    def __call__(self, update: Progress) -> None:
        self._done, now = self._done + update.samples, time.perf_counter()
        self.notes |= dict.fromkeys(update.notes)
        self.log(update.rejects)
        share = (self._done - self._before) / max(self.total - self._before, 1)
        if _STEADY_SHARES[0] <= share <= _STEADY_SHARES[1] and not update.is_behind:
            self._steady = [*self._steady[:1], (now, self._done)]
        if self._progress:
            self._progress(self._done, self.total)

    @property
    def steady_rate(self) -> float | None:
        """Samples a second through the middle of the run, if that lasted long enough to tell."""
        if len(self._steady) < 2:
            return None
        (start, first), (end, last) = self._steady
        return (last - first) / (end - start) if end - start >= _SHORTEST_STEADY_SECONDS else None

    def log(self, rejects: Iterable[Reject]) -> None:
        for reject in islice(rejects, _REJECTS_LOGGED + 1):
            self._logged += 1
            if self._logged <= _REJECTS_LOGGED:
                _log.warning("rejected %s", printable(str(reject)))
            elif self._logged == _REJECTS_LOGGED + 1:
                _log.warning("further rejects are only listed in rejects.jsonl")


@dataclass
class RunState:
    """A run's state. `before` and `after` are its finished `units`, at its start and now."""

    settings: Settings
    part: Part
    plans: list[Plan]
    choice: Choice
    tracker: ProgressTracker
    before: dict[int, UnitResult]
    after: dict[int, UnitResult]
    stats: Stats = dataclasses.field(default_factory=Stats)
    finished: bool = False
    nvidia_fs_bytes: Counter[str] | None = None

    def __post_init__(self) -> None:
        """The plans may be gone by the time of the report. The last has the latest listing."""
        self._listing_rejects = sum(len(plan.catalog.rejects) for plan in self.plans)
        self._ignored = self.plans[-1].catalog.ignored if self.plans else 0
        self._listing_notes = catalog_notes(self.plans[-1].catalog) if self.plans else []

    @property
    def units(self) -> list[int]:
        return [unit for plan in self.plans for unit in self.part.units(plan.units)]

    def missing(self, plan: Plan) -> list[int]:
        return [unit for unit in self.part.units(plan.units) if unit not in self.after]

    @contextlib.contextmanager
    def counting_dma(self) -> Iterator[None]:
        """Around work on this machine's GPUs."""
        before = nvidia_fs.counters() if self.choice.devices else None
        yield
        if moved := nvidia_fs.moved_since(before):
            self.nvidia_fs_bytes = self.nvidia_fs_bytes or Counter()
            self.nvidia_fs_bytes.update(moved)

    def report(self, dest: str, seconds: float) -> Report:
        stats, choice, dry_run, units = self.stats, self.choice, self.settings.running.dry_run, self.units
        already_done = sum(result.converted for result in self.before.values())
        converted = sum(result.converted for result in self.after.values()) - already_done
        is_first = self.part.number == 0  # part 0 reports the inputs that belong to no unit
        shards = len(units) if dry_run else sum(bool(result.shard) for result in self.after.values())
        slowest = max(stats.busy, key=stats.busy.__getitem__, default=None)
        kinds = stats.fallback_kinds(seconds)
        steady = None if self.settings.frames else self.tracker.steady_rate  # the tracker counts videos
        by_route = {"read": dict(stats.read_over), "write": dict(stats.written_over)}
        counted = dict(self.nvidia_fs_bytes) if self.nvidia_fs_bytes else None
        return Report(
            dest=dest,
            planned=self.tracker.total,
            converted=converted,
            already_done=already_done,
            rejected=sum(result.rejected for result in self.after.values())
            + is_first * self._listing_rejects,
            filtered=sum(result.filtered for result in self.after.values()),
            ignored=is_first * self._ignored,
            shards=shards if self.settings.dataset.to == "shards" else 0,
            finished=self.finished,
            dry_run=dry_run,
            seconds=round(seconds, 3),
            images_per_second=round(converted / seconds, 1),
            steady_images_per_second=round(steady or converted / seconds, 1),
            device=choice.device,
            codec=choice.codec,
            read_route=choice.read_route if dry_run else route_taken(stats.read_over),
            write_route=choice.write_route if dry_run else route_taken(stats.written_over),
            decoded_by=dict(stats.decoded_by),
            encoded_by=dict(stats.encoded_by),
            stages=stats.stages,
            slowest_stage=slowest,
            fallback=choice.fallback,
            notes=[
                *self.tracker.notes,
                *self._listing_notes,
                *self._hints(slowest),
                *_fallback_notes(kinds),
                *_dma_notes(by_route, counted),
            ],
            fallback_kinds=kinds,
            bytes_by_route=by_route,
            nvidia_fs_bytes=counted,
        )

    def _hints(self, slowest: str | None) -> list[str]:
        stats, settings = self.stats, self.settings
        hints = [note for note in self.choice.route_notes if note not in self.tracker.notes]
        if settings.dataset.to == "files" and settings.hardware.io in ("gds", "cufile"):
            hints.append("loose files are always written with plain calls, whatever io says")
        if not settings.pixels.resize and settings.pixels.fit != Pixels.fit:
            hints.append(f"fit {settings.pixels.fit} does nothing without resize")
        if settings.running.dry_run and settings.running.ray:
            hints.append("a dry run does not connect to Ray, so the device that it would use is not known")
        covered = stats.decoded_by["nvimgcodec"] > _HINT_SHARE * stats.decoded_by.total()
        codec_bound = slowest in ("decode", "encode") and stats.busy[slowest] > _HINT_SECONDS
        if covered and codec_bound and settings.encoding.format == "jpeg":
            hints.append("the codec limited this job, and --codec fastest would be much faster for it")
        return hints


def _dma_notes(by_route: dict[str, dict[str, int]], counted: dict[str, int] | None) -> Iterator[str]:
    for verb, moved in (counted or {}).items():
        if moved + _COUNTER_STEP < _HINT_SHARE * (given := by_route[verb].get("gds", 0)):
            yield (
                f"nvidia-fs counted {moved >> 20:,} MiB of the {given >> 20:,} MiB of {verb}s over gds: "
                "unless P2PDMA, Weka or GPFS moved the rest, cuFile fell back to POSIX"
            )


def _fallback_notes(kinds: dict[str, dict[str, float]]) -> list[str]:
    if not kinds:
        return []
    named = (f"{kind} {cost['images']:,} ({cost['time_share']:.1%})" for kind, cost in kinds.items())
    return [f"decoded on the CPU, with the share of the run that its cores spent on each: {', '.join(named)}"]
