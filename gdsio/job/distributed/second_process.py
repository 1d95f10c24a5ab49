"""Adds a second process on the same GPU, once a long job runs so fast that Python must be its limit."""

import contextlib
import dataclasses
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future

from gdsio._util.processes import ProcessPool
from gdsio._util.threads import Closing, result_of
from gdsio.cuda import driver
from gdsio.errors import MachineError, first_line
from gdsio.job.distributed.workers import MAX_TASK_SAMPLES, TaskResult, WorkerConfig, convert_units
from gdsio.job.plan.units import Plan
from gdsio.job.run.unit_runner import UnitRunner
from gdsio.job.run.write_stage import Progress
from gdsio.pipeline import Choice
from gdsio.pipeline.stats import Stats
from gdsio.sinks.record.ledger import Ledger

_FEWEST_CORES = 8
_LEAST_RATE = 45_000  # a slower job waits for storage, the GPU or CPU workers
_MOST_SLOW_SHARE = 0.1  # a job of mixed formats keeps to the GPU memory of one process
_LEAST_SECONDS_LEFT = 10.0  # starting takes two or three
_TASKS_LEFT = 4  # tasks shrink towards the end, so that both processes finish together
_NOTE = "a second process shared the GPU, since Python limited the first; --device {} keeps to one"


def may_share_gpu(device: str, choice: Choice) -> bool:
    """`device` is as the user gave it. A GPU that was named by its number gets one process."""
    if choice.codec != "resident" or device.startswith("cuda:") or choice.cores < _FEWEST_CORES:
        return False
    return not driver.query().cards[choice.devices[0]].exclusive


class TwoProcesses(Closing):
    """This process takes a unit at a time from a queue, and the second takes many."""

    def __init__(
        self,
        config: WorkerConfig,
        runner: UnitRunner,
        plan: Plan,
        ledger: Ledger,
        on_progress: Callable[[Progress], None],
    ) -> None:
        settings = config.settings.on_device(runner.choice.device, runner.choice.cores // 2)
        self._config = dataclasses.replace(config, settings=settings)
        self._runner, self._plan, self._ledger, self._on_progress = runner, plan, ledger, on_progress
        self._process, self._stats = ProcessPool(1), Stats()
        self._may_start = bool(self._process.workers)
        self._queue, self._queued_samples = deque[int](), 0
        self._started, self._samples_done = time.perf_counter(), 0
        self._task: tuple[list[int], Future[TaskResult]] | None = None

    def convert(self, units: Sequence[int]) -> Stats:
        self._put(units)
        while self._queue:  # again if the second process fails at the end
            self._stats.add(self._runner.convert(self._take(), self._progressed))
            if self._task and self._task[0]:
                self._collect()
        return self._stats

    def _put(self, units: Sequence[int]) -> None:
        self._queue.extendleft(reversed(units))
        self._queued_samples += self._plan.samples_in(units)

    def _take(self, leaving: int = -1) -> Iterator[int]:
        while self._queue and self._queued_samples > leaving:
            self._queued_samples -= self._plan.samples_in([unit := self._queue.popleft()])
            yield unit

    def _progressed(self, update: Progress) -> None:
        self._on_progress(dataclasses.replace(update, is_behind=bool(self._task and self._task[0])))
        if self._task and self._task[1].done():
            if self._collect() and self._queue:
                share = min(-(-self._queued_samples // _TASKS_LEFT), MAX_TASK_SAMPLES)
                self._submit(list(self._take(leaving=self._queued_samples - share)))
        elif self._may_start and self._is_worth_starting(update.samples):
            self._may_start = False
            with contextlib.suppress(MachineError):  # no thread can be started
                self._submit([])  # so that no unit waits for it to start

    def _is_worth_starting(self, samples: int) -> bool:
        """By the rate of the whole run, since batches finish in bursts."""
        self._samples_done += samples
        rate = self._samples_done / (time.perf_counter() - self._started)
        is_long = self._queued_samples >= rate * _LEAST_SECONDS_LEFT
        return rate >= _LEAST_RATE and is_long and self._runner.slow_share <= _MOST_SLOW_SHARE

    def _submit(self, units: list[int]) -> None:
        self._task = (
            units,
            self._process.submit(convert_units, self._config, units, self._plan.samples_in(units)),
        )

    def _collect(self) -> bool:
        """Wait for the second process's task. If that failed, this process goes on alone."""
        assert self._task
        (units, future), self._task = self._task, None
        try:
            result = result_of(future)
        except Exception as error:  # if the job itself is at fault, this process will meet that too
            self._process.close()
            left = [unit for unit in units if unit not in self._ledger]
            self._put(left)
            note = f"a second process on the GPU failed, and the first went on alone: {first_line(error)}"
            self._on_progress(Progress(self._plan.samples_in(set(units) - set(left)), notes=[note]))
            return False
        result.stats.busy.clear()  # this process's stages stand for the job
        self._stats.add(result.stats, 2)
        notes = [*result.update.notes, *[_NOTE.format(self._runner.choice.device)] * bool(units)]
        self._on_progress(dataclasses.replace(result.update, notes=notes))
        return True

    def close(self) -> None:
        self._process.close()
