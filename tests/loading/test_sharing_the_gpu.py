"""What a reader leaves to the model: memory, and a device that its threads never wait for as a whole."""

import threading
import time

import numpy as np
import pytest

import gdsio
from gdsio._util.threads import waiting
from gdsio.cuda import buffers, fence
from gdsio.cuda.stream import Stream
from gdsio.pipeline.gpu import engine, lanes
from gdsio.pipeline.gpu.decoding import DecoderChain
from tests.images import encoded, photo
from tests.loading.sets import SMALL, assert_numbered, jpeg, numbered
from tests.outputs import on_host, write_tar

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


def test_a_dropped_batch_is_not_reused_while_the_program_still_reads_it(tmp_path):
    """The emulator runs the program's copies only when something waits for them."""
    import cupy

    shard, stream, addresses = write_tar(tmp_path / "shard.tar", numbered(COUNT)), Stream(0), set()
    with stream, gdsio.Reader(shard, BATCH, **SMALL, **RESIDENT) as reader:
        copies = []
        for batch in reader:
            copies.append(
                cupy.ndarray(batch.images.shape, np.uint8, cupy.cuda.MemoryPointer(cupy.cuda.Memory(4096), 0))
            )
            stream.copy(copies[-1], batch.images)
            addresses.add(batch.images.data.ptr)
    assert len(addresses) < len(copies) / 2
    for number, images in enumerate(copies):
        assert_numbered(images, range(BATCH * number, BATCH * (number + 1)), RESIDENT)


@pytest.mark.parametrize(
    "options", [{"resize": 24, "fit": "crop"}, {"resize": 24}], ids=["stacked", "a list"]
)
def test_a_scan_that_only_the_cpu_accepts_leaves_no_junk_in_the_batch(tmp_path, options):
    random, whole, files = np.random.default_rng(0), encoded(photo(64, 48, 1)), {}
    for number in range(40):
        at = random.integers(650, len(whole) - 2)
        files[f"{number}.jpg"] = whole[:at] + bytes([whole[at] ^ 1 << random.integers(8)]) + whole[at + 1 :]
    shard, found = write_tar(tmp_path / "shard.tar", files), []
    for backend in ({"device": "cpu", "workers": 1}, RESIDENT):
        with gdsio.Reader(shard, BATCH, **options, **backend) as reader:
            found.append(
                [(batch.keys, [on_host(image).tobytes() for image in batch.images]) for batch in reader]
            )
    assert found[0] == found[1] and reader.stats["decoded_by"]["cpu"] > 2
