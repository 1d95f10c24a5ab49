"""Distributes units among workers that each own a device. Only unit numbers are sent to them."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import dataclass
from pathlib import Path

from gdsio._util.columns import split_by_weight
from gdsio._util.processes import ProcessPool
from gdsio._util.threads import SIGNAL_SECONDS, result_of
from gdsio.errors import Reject
from gdsio.job.early_probes import probe_early
from gdsio.job.plan.units import Plan
from gdsio.job.run.unit_runner import UnitRunner
from gdsio.job.run.write_stage import Progress
from gdsio.job.settings import Settings
from gdsio.pipeline import Choice
from gdsio.pipeline.stats import Stats
from gdsio.sinks.destinations import open_destination
from gdsio.sinks.record import layout
from gdsio.sinks.record.destination import Destination
from gdsio.storage.local import mounts
from gdsio.storage.local.durable import disk_errors

# A worker's pipeline drains between tasks, so tasks are large, but small enough to balance the load.
_TASKS_PER_WORKER, MAX_TASK_SAMPLES = 8, 100_000
_REJECTS_SENT_BACK = 8


@dataclass(frozen=True)
class WorkerConfig:
    """What a worker needs, besides access to the destination."""

    dest: str
    run_dir: Path
    # Not compared, so that a process keeps one Worker for the copies that its tasks bring.
    settings: Settings = dataclasses.field(compare=False)
    plan: int = 0  # its number


@dataclass(frozen=True)
class TaskResult:
    choice: Choice
    stats: Stats
    update: Progress


def open_runner(
    destination: Destination, plan: Plan, settings: Settings, choice: Choice, run_dir: Path
) -> UnitRunner:
    probe_early(choice, plan.catalog, run_dir)
    with mounts.listed_by(destination.folder.written_at(layout.units_file(plan.number))):
        return UnitRunner(destination, plan, settings, choice, run_dir)


class Worker:
    def __init__(self, config: WorkerConfig) -> None:
        self._config = config

    @functools.cached_property
    def _destination(self) -> Destination:
        return open_destination(self._config.dest, self._config.settings.access)

    @functools.cached_property
    def _runner(self) -> UnitRunner:
        """Created by the first task, so that a failure is reported as that task's error."""
        run_dir, settings = self._destination.folder.join(self._config.run_dir), self._config.settings
        plan = Plan.stored(self._destination, self._config.plan, run_dir)
        choice = settings.choose(self._destination.path, plan.catalog.archives)
        return open_runner(self._destination, plan, settings, choice, run_dir)

    def convert(self, units: list[int], samples: int) -> TaskResult:
        rejects: list[Reject] = []
        notes: list[str] = []

        def keep(update: Progress) -> None:
            rejects.extend(update.rejects[: _REJECTS_SENT_BACK - len(rejects)])
            notes.extend(update.notes)

        with disk_errors(self._destination.path):
            missing = [unit for unit in units if unit not in self._destination.ledger]  # this may be a retry
            stats = self._runner.convert(missing, keep)
        choice = self._runner.choice
        return TaskResult(choice, stats, Progress(samples, rejects, notes + choice.route_notes))


def split_tasks(plan: Plan, units: Sequence[int], workers: int) -> list[tuple[list[int], int]]:
    """Arguments for `Worker.convert`, in reverse order for `pop`."""
    sizes = plan.unit_sizes[list(units)]
    budget = min(MAX_TASK_SAMPLES, int(sizes.sum()) // (workers * _TASKS_PER_WORKER))
    return [(list(units[part]), int(sizes[part].sum())) for part in split_by_weight(sizes, budget)][::-1]


_worker_of_this_process = functools.cache(Worker)


def convert_units(config: WorkerConfig, units: list[int], samples: int) -> TaskResult:
    return _worker_of_this_process(config).convert(units, samples)


def run_on_gpus(
    config: WorkerConfig,
    choice: Choice,
    plan: Plan,
    units: Sequence[int],
    on_result: Callable[[TaskResult, int], None],
) -> None:
    """A process per GPU, each taking the next task as it becomes free."""
    count = len(choice.devices)
    waiting = split_tasks(plan, units, count)
    with contextlib.ExitStack() as stack:
        idle = []
        for device in choice.devices:
            settings = config.settings.on_device(f"cuda:{device}", max(1, choice.cores // count))
            process = stack.enter_context(ProcessPool(1))
            idle.append((process, dataclasses.replace(config, settings=settings)))
        busy: dict[Future[TaskResult], tuple[ProcessPool, WorkerConfig]] = {}
        while waiting or busy:
            while waiting and idle:
                process, own = worker = idle.pop()
                busy[process.submit(convert_units, own, *waiting.pop())] = worker
            for future in wait(busy, SIGNAL_SECONDS, FIRST_COMPLETED).done:
                on_result(result_of(future), count)
                idle.append(busy.pop(future))
