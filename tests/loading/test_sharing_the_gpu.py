"""What a reader leaves to the model: memory, and a device that its threads never wait for as a whole."""

import threading
import time

import pytest

import gdsio
from gdsio._util.threads import waiting
from gdsio.cuda import buffers, fence
from gdsio.pipeline.gpu import engine, lanes
from gdsio.pipeline.gpu.decoding import DecoderChain
from tests.images import encoded, photo
from tests.loading.sets import SMALL, assert_numbered, jpeg, labels_of, numbered
from tests.outputs import write_tar

RESIDENT = {"device": "cuda", "codec": "resident", "workers": 1}
COUNT, BATCH = 96, 4


@pytest.fixture(autouse=True)
def a_run_for_each_batch(cuda, monkeypatch):
    monkeypatch.setattr(engine.GpuEngine, "batch_images", BATCH)


@pytest.fixture
def workspaces(monkeypatch):
    """Gives the sizes of the latest engine's lanes."""
    made, init = [], lanes.Lanes.__init__
    monkeypatch.setattr(lanes.Lanes, "__init__", lambda self, *given: made.append(self) or init(self, *given))
    return lambda: [size / made[-1].workspace for size in made[-1]._sizes if size]


@pytest.fixture
def decoded_runs(monkeypatch):
    """An entry for each run that has begun to decode. Each takes long enough for the caller to wait."""
    runs, decode = [], DecoderChain.decode

    def slowly(*arguments):
        runs.append(None)
        with waiting():
            time.sleep(0.02)
        return decode(*arguments)

    monkeypatch.setattr(DecoderChain, "decode", slowly)
    return runs


@pytest.mark.parametrize("driver", ["current", "before CUDA 12.5"])
@pytest.mark.parametrize("way", ["images", "host", "gpu", "decoded"])
def test_only_the_callers_thread_waits_for_the_device(tmp_path, request, monkeypatch, way, driver):
    threads, record = [], buffers.record_fence
    monkeypatch.setattr(buffers, "record_fence", lambda: threads.append(threading.get_ident()) or record())
    if driver != "current":
        monkeypatch.setattr(fence, "_record_context", lambda: None)
    shard = write_tar(tmp_path / "shard.tar", numbered(COUNT, bad=(5, 50)))
    if way == "decoded":
        request.getfixturevalue("torch")
        reader = gdsio.torch.decoded([[jpeg(0)] * BATCH] * (COUNT // BATCH), **SMALL, **RESIDENT)
    else:
        options = SMALL if way == "images" else {"decode": False, "memory": way}
        reader = gdsio.Reader(shard, BATCH, **options, **RESIDENT)
    with reader:
        assert sum(1 for _ in reader) == COUNT // BATCH
    assert set(threads) == {threading.get_ident()}


def test_baseline_photos_share_one_workspace_of_the_size_they_need(tmp_path, workspaces):
    shard = write_tar(tmp_path / "shard.tar", numbered(COUNT))
    with gdsio.Reader(shard, BATCH, prefetch=12, **SMALL, **RESIDENT) as reader:
        for batch in reader:
            assert_numbered(batch.images, batch.labels, RESIDENT)
    assert workspaces() == [1 / 16]


def test_a_jobs_workspaces_do_not_depend_on_its_images(tmp_path, workspaces):
    gdsio.convert(write_tar(tmp_path / "shard.tar", numbered(8)), tmp_path / "out", **RESIDENT)
    assert set(workspaces()) == {1}


@pytest.mark.parametrize(("progressive", "most"), [(False, 2), (True, 4)])
def test_prefetching_deepens_only_when_slow_files_keep_the_caller_waiting(
    tmp_path, decoded_runs, progressive, most
):
    files = {f"{n}.jpg": encoded(photo(40, 32, n), progressive=progressive) for n in range(COUNT)}
    with gdsio.Reader(write_tar(tmp_path / "shard.tar", files), BATCH, **SMALL, **RESIDENT) as reader:
        batches = iter(reader)
        taken = [next(batches) for _ in range(12)]
        deadline = time.monotonic() + 30
        while len(decoded_runs) < len(taken) - 1 + most and time.monotonic() < deadline:
            time.sleep(0.01)
        time.sleep(0.2)
        assert len(decoded_runs) == len(taken) - 1 + most


def test_a_damaged_scan_leaves_no_junk_in_the_batch(tmp_path):
    shard = write_tar(tmp_path / "shard.tar", numbered(16, bad=(1, 7, 9)))
    with gdsio.Reader(shard, BATCH, last_batch="pad", **SMALL, **RESIDENT) as reader:
        batches = list(reader)
    assert labels_of(batches) == [0, 0, 2, 3, 4, 5, 6, 4, 8, 8, 10, 11, 12, 13, 14, 15]
    for batch in batches:
        assert_numbered(batch.images, batch.labels, RESIDENT)
