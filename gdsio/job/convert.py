"""`convert`: plan a job, convert this run's units, and write the summary files once all are done."""

import contextlib
import dataclasses
import functools
import itertools
import logging
import os
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from gdsio._util.text import printable
from gdsio.cuda import driver
from gdsio.errors import BadInputError, GdsioError, MachineError
from gdsio.job.distributed.parts import part_from
from gdsio.job.distributed.second_process import TwoProcesses, may_share_gpu
from gdsio.job.distributed.workers import TaskResult, WorkerConfig, open_runner, run_on_gpus
from gdsio.job.plan.overwrite_guard import refuse_writing_to_source
from gdsio.job.plan.planner import Planned, Planner
from gdsio.job.plan.retry import units_worth_redoing
from gdsio.job.plan.units import Plan
from gdsio.job.report import ProgressTracker, Report, RunState
from gdsio.job.settings import Settings, over_config, read_config
from gdsio.options import Sources, source_list
from gdsio.pipeline import Choice
from gdsio.sinks.destinations import open_destination
from gdsio.sinks.record.destination import Destination
from gdsio.sinks.record.ledger import UnitResult
from gdsio.sources import access_for
from gdsio.storage.local.durable import disk_errors

_log = logging.getLogger("gdsio")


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
        dest: The folder to write to, or a prefix such as "s3://bucket/train".
        config: A TOML file of options. Keywords win over it.
        progress: Called now and then with the samples done and their total.
        **options: Those of `gdsio convert`, with underscores: `resize=256`, `quality=90`, `to="files"`.

    Bad inputs are counted in the report and listed in rejects.jsonl; they raise only with `on_error="stop"`.
    Images that `min_size` or `max_aspect` leave out are counted apart, and listed in filtered.jsonl.
    """
    settings = Settings.of(over_config(options, read_config(config)) if config else options)
    started, typed = time.perf_counter(), source_list(sources)
    settings = dataclasses.replace(settings, access=access_for(typed, settings.sources.storage))
    destination = open_destination(dest, settings.access, settings.dataset.to)
    run = _Run(typed, destination, settings, progress)
    state = run.dry_run() if settings.running.dry_run else run.execute()
    return state.report(destination.name, time.perf_counter() - started)


def _warn_of_fallback(choice: Choice) -> None:
    if choice.fallback:
        _log.warning("running on the CPU: %s", choice.fallback)


@contextlib.contextmanager
def _temporary_folder() -> Iterator[Path | None]:
    with contextlib.ExitStack() as stack:
        try:
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="gdsio-")))
        except FileNotFoundError:  # a read-only container
            folder = None
        yield folder


class _Run:
    def __init__(
        self,
        sources: list[str],
        destination: Destination,
        settings: Settings,
        progress: Callable[[int, int], None] | None,
    ) -> None:
        self._destination, self._progress, self._running = destination, progress, settings.running
        self._part = part_from(settings.running.part)
        self._settings, self._gpu = settings, 0
        if self._part.local_rank or self._part.local_count > 1:
            self._divide_machine()
        refuse_writing_to_source(destination, sources)
        self._planner = functools.partial(Planner, sources, destination, settings)
        if settings.filters:
            destination.refuse_other_filtered_list()
        self._choice = self._choose()  # before planning, which may take long, so that bad options fail fast
        _warn_of_fallback(self._choice)

    def _divide_machine(self) -> None:
        """Processes that a launcher starts on one machine divide its GPUs and cores."""
        hardware = self._settings.hardware
        if hardware.device in ("auto", "cuda") and (cards := driver.query().cards):
            self._gpu = self._part.local_rank % len(cards)
        cores = hardware.cores(self._part.local_count)
        self._settings = self._settings.on_device(hardware.device, cores)

    def _choose(self, reads: Sequence[str] = ()) -> Choice:
        if self._running.ray:
            from gdsio.job.distributed.ray_cluster import load_ray

            load_ray()
            return Choice((), "cpu", "cpu", "compat", "compat", 1)  # until the actors report their choice
        return self._settings.choose(self._destination.path, reads, self._gpu)

    def _units(self, plans: list[Plan]) -> list[int]:
        return [unit for plan in plans for unit in self._part.units(plan.units)]

    def _state(self, planned: Planned, done: dict[int, UnitResult]) -> RunState:
        shares = [(plan, self._part.units(plan.units)) for plan in planned.plans]
        tracker = ProgressTracker(
            sum(plan.samples_in(filter(done.__contains__, units)) for plan, units in shares),
            sum(plan.samples_in(units) for plan, units in shares),
            None if self._running.dry_run else self._progress,
        )
        tracker.notes |= dict.fromkeys(planned.notes)
        for plan in planned.new if self._part.number == 0 else ():
            tracker.log(plan.catalog.rejects)
        return RunState(self._settings, self._part, planned.plans, self._choice, tracker, done, dict(done))

    def _worth_redoing(self, planner: Planner, planned: Planned, done: dict[int, UnitResult]) -> list[int]:
        return [
            unit
            for plan in itertools.filterfalse(planner.is_kept, planned.stored)
            for unit in units_worth_redoing(plan, self._destination.ledger, done)
        ]

    def dry_run(self) -> RunState:
        """Find out what `execute` would do, and raise the same errors."""
        with disk_errors(self._destination.path), _temporary_folder() as scratch:
            planned = (planner := self._planner(scratch, None)).prepare()
            done = self._destination.done(self._units(planned.stored))
            for unit in self._worth_redoing(planner, planned, done):
                del done[unit]
            state = self._state(planned, done)
            for plan in planned.stored:
                planner.refuse_unowned_files(plan, state.missing(plan))
            is_done = len(done) == len(state.units) and not planned.new
            state.finished = is_done and self._destination.is_finished(self._last_plan(state))
            archives = [path for plan in planned.plans[-1:] for path in plan.catalog.archives]
        state.choice = self._choose(archives)
        if planned.changes:
            state.tracker.notes[f"the sources have changed since they were listed: {planned.changes}"] = None
        return state

    def execute(self) -> RunState:
        destination = self._destination
        with destination.open_run(exclusive=not self._running.part) as lease:
            planned = (planner := self._planner(lease.folder, lease)).prepare()
            for plan in itertools.filterfalse(planner.is_kept, planned.plans):
                if plan.catalog.rejects and self._running.on_error == "stop":
                    raise BadInputError(str(plan.catalog.rejects.first))
            state = self._state(planned, self._recover(planner, planned, lease.folder))
            for plan in planned.stored:
                planner.refuse_unowned_files(plan, state.missing(plan))
            if planned.changes and any(map(state.missing, planned.stored)):
                _log.warning(
                    "finishing the stored plan, though the sources changed: %s", printable(planned.changes)
                )
            for plan in planned.plans:
                if missing := state.missing(plan):
                    self._convert_units(state, plan, missing, lease.folder)
                    state.after |= destination.recover(missing, lease.folder)
            if len(state.after) < len(state.units):
                raise MachineError(
                    f"some output vanished from {destination.name} meanwhile; run the job again"
                )
            state.finished = self._finish(planner, state, lease.folder)
        if planned.changes:
            raise GdsioError(
                f"{destination.name} holds the sources as they were first listed, but since then: "
                f"{planned.changes}. {self._advice()}"
            )
        return state

    def _advice(self) -> str:
        if self._running.append:
            return "They were not appended again; to add them beside the old ones, give them other paths"
        can_append = self._settings.dataset.to == "shards"
        return "--append adds any new ones. " * can_append + "Use overwrite to convert them as they are now"

    def _recover(self, planner: Planner, planned: Planned, run_dir: Path) -> dict[int, UnitResult]:
        done = self._destination.recover(self._units(planned.plans), run_dir)
        if again := self._worth_redoing(planner, planned, done):
            _log.warning("some inputs that could not be read before are back, so their output is made again")
            self._destination.invalidate(again, run_dir)
        return {unit: done[unit] for unit in sorted(done.keys() - again)}

    def _convert_units(self, state: RunState, plan: Plan, units: list[int], run_dir: Path) -> None:
        def count(result: TaskResult, workers: int) -> None:
            state.stats.add(result.stats, workers)
            state.tracker(result.update)
            if self._running.ray and not state.choice.fallback:  # one node's fallback must not be hidden
                state.choice = result.choice
                _warn_of_fallback(result.choice)

        config = WorkerConfig(self._destination.name, run_dir, self._settings, plan.number)
        if self._running.ray:
            from gdsio.job.distributed.ray_cluster import run_on_ray

            run_on_ray(config, plan, units, count)
        elif len(self._choice.devices) > 1:
            with state.counting_dma():
                run_on_gpus(config, self._choice, plan, units, count)
        else:
            state.choice = self._choose(plan.catalog.archives) if self._choice.devices else self._choice
            runner = open_runner(self._destination, plan, self._settings, state.choice, run_dir)
            with contextlib.closing(runner), state.counting_dma():
                if may_share_gpu(self._settings.hardware.device, state.choice):
                    with TwoProcesses(config, runner, plan, self._destination.ledger, state.tracker) as both:
                        state.stats.add(both.convert(units))
                else:
                    state.stats.add(runner.convert(units, state.tracker))

    def _last_plan(self, state: RunState) -> int:
        """The last plan that the summary files must cover: this command's, or a later finished append."""
        return max([self._destination.last_finished_append(), *(plan.number for plan in state.plans)])

    def _finish(self, planner: Planner, state: RunState, run_dir: Path) -> bool:
        """Write the index and the merged rejects, if every unit of every part is done."""
        destination, last = self._destination, self._last_plan(state)
        if len(state.after) == len(state.before) and destination.is_finished(last):
            return True
        units = set(range(planner.load(last).units.stop))
        if self._running.part and units - destination.ledger.units():
            return False
        results = state.after | destination.recover(units - state.after.keys(), run_dir)
        if self._running.part and units - results.keys():
            return False
        plans = list(map(planner.load, range(last + 1)))
        planner.refuse_incomplete(plans, results)
        notes = destination.finish(
            results,
            self._settings.dataset.to,
            itertools.chain.from_iterable(plan.catalog.rejects for plan in plans),
            plans[-1].catalog.classes,
            run_dir,
            has_filters=bool(self._settings.filters),
            appends=last,
        )
        state.tracker.notes |= dict.fromkeys(notes)
        return True
