"""A long, fast job adds a real second process by itself. Without a GPU, each has an emulated one."""

import dataclasses
import os
import signal
import types
from concurrent.futures import wait

import pytest

from gdsio._util.processes import ProcessPool
from gdsio.cuda import driver
from gdsio.errors import BadInputError
from gdsio.job.distributed import second_process
from gdsio.job.report import ProgressTracker
from gdsio.job.run.write_stage import Progress
from gdsio.pipeline.gpu.engine import GpuEngine
from tests.images import encoded, photo
from tests.job.distributed.test_workers import EMULATED
from tests.job.jobs import Gate, convert, make_photos, uninterrupted, wait_until
from tests.outputs import environment, visible_files

COUNT = 120
OPTIONS = {"device": "cuda", "codec": "resident", "workers": 2, "shard_samples": 2}
_START = ProcessPool.__init__  # which a fixture replaces


class Second(ProcessPool):
    """Each task is over when `submit` returns, so that the first process cannot finish the job meanwhile."""

    tasks: list
    meanwhile = staticmethod(lambda units: None)

    def __init__(self, workers):
        _START(self, workers)

    def submit(self, function, config, units, samples):
        self.tasks.append(units)
        future = super().submit(function, config, units, samples)
        self.meanwhile(units)
        wait([future])
        return future


@pytest.fixture
def source(tmp_path):
    return make_photos(tmp_path / "photos", COUNT)


@pytest.fixture
def gate(tmp_path):
    return Gate(tmp_path / "gate", "os.rename", "never")


@pytest.fixture
def tasks(cuda, gate, monkeypatch):
    """The units of each task that the second process gets, in a job that counts as long and fast."""
    for name in ("_FEWEST_CORES", "_LEAST_SECONDS_LEFT", "_LEAST_RATE"):
        monkeypatch.setattr(second_process, name, 0)
    for name, value in (gate.env | EMULATED).items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("PYTHONPATH", environment()["PYTHONPATH"], prepend=os.pathsep)
    monkeypatch.setattr(GpuEngine, "batch_images", 1)
    monkeypatch.setattr(second_process, "ProcessPool", Second)
    monkeypatch.setattr(Second, "tasks", [], raising=False)
    return Second.tasks


def is_as_from_one_process(source, dest, tmp_path):
    return visible_files(dest) == uninterrupted(source, tmp_path, **OPTIONS | {"device": "cuda:0"})


def test_two_processes_write_what_one_does(source, dest, tmp_path, tasks):
    (source / "dog/060.jpg").write_bytes(b"")
    steps = []
    report = convert(source, dest, progress=lambda done, _: steps.append(done), **OPTIONS)
    assert tasks[0] == [] and len(tasks[1]) > len(tasks[-1]) > 0
    assert report.converted == sum(report.decoded_by.values()) == COUNT - 2 and report.rejected == 2
    assert steps == sorted(steps) and steps[-1] == COUNT
    assert sum("--device cuda:0 keeps to one" in note for note in report.notes) == 1
    assert is_as_from_one_process(source, dest, tmp_path)


def test_the_steady_rate_is_taken_where_both_have_been_counted(monkeypatch):
    """Each converts 10 samples a second, and the second reports every 12 seconds."""
    clock = types.SimpleNamespace(perf_counter=lambda: now)
    monkeypatch.setattr("gdsio.job.report.time", clock)
    now = 0
    tracker = ProgressTracker(0, 1000, None)
    for now in range(1, 49):
        tracker(Progress(10, is_behind=True))
        if not now % 12:
            tracker(Progress(120))
    assert tracker.steady_rate == 20


def test_if_the_second_dies_the_first_goes_on(source, dest, tmp_path, tasks, gate, monkeypatch):
    def kill(units):
        if units:
            os.kill(wait_until(gate.arrivals)[0], signal.SIGKILL)

    monkeypatch.setenv("GATE_ENDING", ".tar")  # once a unit is committed, and before its shard is in place
    monkeypatch.setattr(Second, "meanwhile", staticmethod(kill))
    steps = []
    report = convert(source, dest, progress=lambda done, _: steps.append(done), **OPTIONS)
    assert len(tasks) == 2 and report.converted == COUNT - 1 and steps[-1] == COUNT
    assert any("went on alone: a worker process died" in note for note in report.notes)
    assert is_as_from_one_process(source, dest, tmp_path)


def test_a_bad_image_in_the_second_stops_a_job_that_is_to_stop(source, dest, tasks, monkeypatch):
    def spoil(units):
        for unit in units[:1]:
            sorted(source.glob("*/*.jpg"))[2 * unit].write_bytes(b"")

    (source / "cat/002.jpg").unlink()
    submit = Second.submit
    monkeypatch.setattr(Second, "submit", lambda *given: spoil(given[3]) or submit(*given))
    with pytest.raises(BadInputError, match="changed"):
        convert(source, dest, on_error="stop", **OPTIONS)
    assert len(tasks) == 2


@pytest.mark.parametrize("cause", ["named", "exclusive", "slow", "short"])
def test_other_jobs_keep_to_one_process(source, dest, tasks, cause, monkeypatch):
    if cause == "exclusive":
        found = driver.query()
        cards = tuple(dataclasses.replace(card, exclusive=True) for card in found.cards)
        monkeypatch.setattr(driver, "query", lambda: dataclasses.replace(found, cards=cards))
    monkeypatch.setattr(second_process, "_LEAST_RATE", 1e9 if cause == "slow" else 1e-9)
    monkeypatch.setattr(second_process, "_LEAST_SECONDS_LEFT", 1e9 if cause == "short" else 0)
    report = convert(source, dest, **OPTIONS | ({"device": "cuda:0"} if cause == "named" else {}))
    assert report.converted == COUNT - 1 and tasks == []


@pytest.mark.parametrize(
    "saved",
    [{"progressive": True}, {"format": "PNG"}, {"format": "WEBP"}],
    ids=["progressive", "png", "webp"],
)
def test_a_mix_of_formats_keeps_the_memory_of_one_process(source, dest, tasks, saved):
    for path in sorted(source.glob("*/*.jpg"))[::4]:
        path.write_bytes(encoded(photo(24, 16), **saved))
    assert convert(source, dest, **OPTIONS).converted == COUNT - 1 and tasks == []


def test_a_burst_does_not_count_as_a_fast_job(source, dest, tasks, monkeypatch):
    """A sample a second on average, in bursts of twenty."""
    done = [0]
    clock = types.SimpleNamespace(perf_counter=lambda: -(-done[-1] // 20) * 20 + done[-1] / 1000)
    monkeypatch.setattr(second_process, "time", clock)
    monkeypatch.setattr(second_process, "_LEAST_RATE", 1.1)
    assert convert(source, dest, progress=lambda count, _: done.append(count), **OPTIONS).finished
    assert tasks == []
