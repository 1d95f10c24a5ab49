"""`convert`: plan a job, make this run's share of it, and finish it when all shares are done."""

import contextlib
import logging
import os
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from gdsio.cuda import driver
from gdsio.errors import BadInputError, GdsioError
from gdsio.job import ray_cluster
from gdsio.job.maker import Maker
from gdsio.job.parts import part_from
from gdsio.job.plan import Plan
from gdsio.job.planning import Planner
from gdsio.job.report import Report, Watcher
from gdsio.job.settings import Settings, read_config
from gdsio.job.workers import Assignment, Outcome, choose_for, on_device, run_on_gpus
from gdsio.options import Sources, source_list
from gdsio.parallel import usable_cores
from gdsio.pipeline import Choice
from gdsio.pipeline.tally import Tally, route_taken
from gdsio.sinks.destination import Destination, UnitResult
from gdsio.text import printable

_log = logging.getLogger("gdsio")
_WORTH_A_HINT_SECONDS, _WORTH_A_HINT_SHARE = 5, 0.9


def convert(
    sources: Sources,
    dest: str | os.PathLike[str],
    *,
    config: str | os.PathLike[str] | None = None,
    progress: Callable[[int, int], None] | None = None,
    **options: Any,
) -> Report:
    """Convert images into training shards or files. Calling it again resumes.

    Args:
        sources: Folders, images, tars, globs, brace patterns or list files.
        dest: The folder to write to.
        config: A TOML file of options. Keywords win over it.
        progress: Called now and then with the samples done and their total.
        **options: Those of `gdsio convert`, with underscores: `resize=256`, `quality=90`, `to="files"`.

    Bad inputs are counted in the report and listed in rejects.jsonl; they raise only with `on_error="stop"`.
    """
    settings = Settings.of({**(read_config(config) if config else {}), **options})
    return _Run(source_list(sources), Destination(dest), settings, progress).go()


class _Run:
    def __init__(
        self,
        sources: list[str],
        destination: Destination,
        settings: Settings,
        progress: Callable[[int, int], None] | None,
    ) -> None:
        self._started = time.perf_counter()
        self._destination, self._progress = destination, progress
        self._planner = Planner(sources, destination, settings)
        self._part = part_from(settings.running.part)
        self._settings = self._local_share(settings)
        self._tally = Tally()
        self._choice = (
            self._choose()
        )  # before planning, which may take long, so that a wrong wish fails at once
        if self._choice.fallback:
            _log.warning("running on the CPU: %s", self._choice.fallback)

    def _local_share(self, settings: Settings) -> Settings:
        """Processes that a launcher starts on one machine divide its GPUs and cores."""
        if settings.running.part != "env":
            return settings
        device, part = settings.hardware.device, self._part
        if device in ("auto", "cuda") and (cards := len(driver.query().cards)) and part.local_rank % cards:
            device = f"cuda:{part.local_rank % cards}"
        return on_device(
            settings, device, settings.hardware.workers or max(1, usable_cores() // part.local_count)
        )

    def _choose(self, reads: Sequence[str] = ()) -> Choice:
        if self._settings.running.ray:
            ray_cluster.load_ray()
            return Choice((), "cpu", "cpu", "compat", "compat", 1)  # until the actors say what they chose
        return choose_for(self._settings, self._destination.path, reads)

    def go(self) -> Report:
        if self._settings.running.dry_run:
            return self._dry_run()
        destination, running = self._destination, self._settings.running
        with destination.attend(alone=not running.part) as presence:
            stored = self._planner.stored()
            plan = stored or self._planner.start(presence)
            changes = self._planner.changes(plan) if stored and not running.part else None
            if plan.catalog.rejects and running.on_error == "stop":
                raise BadInputError(str(plan.catalog.rejects[0]))
            units = self._part.units(len(plan.unit_sizes))
            before = destination.recover(units, presence.folder)
            missing = [unit for unit in units if unit not in before]
            if changes and missing:
                _log.warning(
                    "finishing the stored plan, although the sources have changed: %s", printable(changes)
                )
            watcher = self._watcher(plan, units, before)
            watcher.log(plan.catalog.rejects if not stored else ())
            if missing:
                self._make(plan, missing, presence.folder, watcher)
            after = before | destination.recover(missing, presence.folder)
            finished = self._finish(plan, after, bool(missing), presence.folder)
        if changes:
            raise GdsioError(
                f"{destination.path} holds the sources as they were first listed, but since then: {changes}. "
                "Use overwrite to convert them as they are now"
            )
        return self._report(plan, before, after, watcher, finished)

    def _watcher(self, plan: Plan, units: range, done: dict[int, UnitResult]) -> Watcher:
        sizes = plan.unit_sizes
        return Watcher(int(sizes[list(done)].sum()), int(sizes[list(units)].sum()), self._progress)

    def _make(self, plan: Plan, units: list[int], run: Path, watcher: Watcher) -> None:
        def count(outcome: Outcome, workers: int) -> None:
            self._tally.add(outcome.tally, workers)
            watcher(outcome.step)
            if self._settings.running.ray:
                self._choice = outcome.choice

        assignment = Assignment(self._destination.path, run, self._settings)
        if self._settings.running.ray:
            ray_cluster.run_on_ray(assignment, plan, units, count)
        elif len(self._choice.devices) > 1:
            run_on_gpus(assignment, self._choice, plan, units, count)
        else:
            self._choice = self._choose(plan.tars) if self._choice.devices else self._choice
            with contextlib.closing(
                Maker(self._destination, plan, self._settings, self._choice, run)
            ) as maker:
                self._tally = maker.make(units, watcher)

    def _finish(self, plan: Plan, own: dict[int, UnitResult], worked: bool, run: Path) -> bool:
        """Whoever finds every unit done writes the index and the merged rejects."""
        destination, units = self._destination, range(len(plan.unit_sizes))
        if len(destination.done_units()) < len(units):
            return False
        if worked or not destination.is_finished(self._settings.dataset.to):
            results = own | destination.recover(set(units) - own.keys(), run)
            if len(results) < len(units):
                return False
            destination.finish(
                results, self._settings.dataset.to, plan.catalog.rejects, plan.catalog.classes, run
            )
        return True

    def _dry_run(self) -> Report:
        stored = self._planner.stored()
        plan = stored or self._planner.fresh()
        self._choice = self._choose(plan.tars)
        self._tally.read_over[self._choice.read_route] = self._tally.written_over[
            self._choice.write_route
        ] = 1
        units = self._part.units(len(plan.unit_sizes))
        done = self._destination.done_units().intersection(units) if stored else ()
        results = {unit: self._destination.result(unit) for unit in done}
        watcher = Watcher(0, 0, None)
        watcher.log(plan.catalog.rejects)
        if stored and not self._settings.running.part and (changes := self._planner.changes(plan)):
            watcher.notes[f"the sources have changed since they were listed: {changes}"] = None
        return self._report(
            plan,
            results,
            results,
            watcher,
            bool(stored) and self._destination.is_finished(self._settings.dataset.to),
        )

    def _report(
        self,
        plan: Plan,
        before: dict[int, UnitResult],
        after: dict[int, UnitResult],
        watcher: Watcher,
        finished: bool,
    ) -> Report:
        tally, choice, dry_run = self._tally, self._choice, self._settings.running.dry_run
        seconds = time.perf_counter() - self._started
        already_done = sum(result.converted for result in before.values())
        converted = sum(result.converted for result in after.values()) - already_done
        units = self._part.units(len(plan.unit_sizes))
        is_first = self._part.number == 0  # which speaks for what belongs to no unit
        shards = len(units) if dry_run else sum(result.shard_size > 0 for result in after.values())
        slowest = max(tally.busy, key=tally.busy.__getitem__, default=None)
        return Report(
            dest=str(self._destination.path),
            planned=int(plan.unit_sizes[list(units)].sum()),
            converted=converted,
            already_done=already_done,
            rejected=sum(result.rejected for result in after.values()) + is_first * len(plan.catalog.rejects),
            ignored=is_first * plan.catalog.ignored,
            shards=shards if self._settings.dataset.to == "shards" else 0,
            finished=finished,
            dry_run=dry_run,
            seconds=round(seconds, 3),
            images_per_second=round(converted / seconds, 1),
            steady_images_per_second=round(watcher.steady_rate or converted / seconds, 1),
            device=choice.device,
            codec=choice.codec,
            read_route=route_taken(tally.read_over),
            write_route=route_taken(tally.written_over),
            decoded_by=dict(tally.decoded_by),
            encoded_by=dict(tally.encoded_by),
            stages=tally.stages,
            slowest_stage=slowest,
            fallback=choice.fallback,
            notes=[*watcher.notes, *self._hints(slowest)],
        )

    def _hints(self, slowest: str | None) -> list[str]:
        tally, hints = self._tally, []
        if self._choice.route_reason:
            hints.append(f"GPUDirect Storage is not used: {self._choice.route_reason}")
        if self._settings.dataset.to == "files" and self._settings.hardware.io in ("gds", "cufile"):
            hints.append("loose files are always written with plain calls, whatever io says")
        covered = tally.decoded_by["nvimgcodec"] > _WORTH_A_HINT_SHARE * tally.decoded_by.total()
        codec_bound = slowest in ("decode", "encode") and tally.busy[slowest] > _WORTH_A_HINT_SECONDS
        if covered and codec_bound and self._settings.encoding.format == "jpeg":
            hints.append("the codec limited this job, and --codec resident would be much faster for it")
        return hints
