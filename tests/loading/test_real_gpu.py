"""What only real hardware can show: no copies, no races and no leaks.

The memory tests read the whole GPU's use, so nothing else may run on it meanwhile.
"""

import gc
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil
import pytest

import gdsio
from tests.images import encoded, photo
from tests.loading.sets import MEAN, STD, in_fork, jpeg, running
from tests.outputs import environment, pixels, read_shards, write_tar

pytestmark = pytest.mark.gpu
COUNT, BATCH = 512, 32
TRAINING = {"resize": 224, "random_crop": True, "flip": 0.5, "mean": MEAN, "std": STD}
SLOW_CYCLES = 30_000_000  # far longer than a batch takes to decode
MIB = 1 << 20


@pytest.fixture(scope="module")
def files():
    return [encoded(photo(160 + number, 120, number)) for number in range(32)] * (COUNT // 32)


@pytest.fixture(scope="module")
def shard(tmp_path_factory, files):
    members = {}
    for number, data in enumerate(files):
        members |= {f"{number}.jpg": data, f"{number}.cls": b"%d" % number}
    return write_tar(tmp_path_factory.mktemp("gpu") / "shard.tar", members)


@pytest.fixture
def cupy():
    return pytest.importorskip("cupy")


@pytest.fixture
def jax(monkeypatch):
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    return pytest.importorskip("jax")


def used_gpu_memory(cupy):
    if "PYTEST_XDIST_WORKER" in os.environ:
        pytest.skip("other tests share the GPU; run this one with -n 0")
    cupy.cuda.runtime.deviceSynchronize()
    free, total = cupy.cuda.runtime.memGetInfo()
    return total - free


def first_batch(shard, **options):
    with gdsio.Reader(shard, BATCH, prefetch=0, **options) as reader:
        return next(iter(reader))


def test_torch_and_jax_take_a_batch_with_no_copy(shard, torch, cupy, jax):
    batch = first_batch(shard, device="cuda", codec="resident", **TRAINING)
    assert isinstance(batch.images, cupy.ndarray)
    address, expected = batch.images.data.ptr, batch.images.get()
    tensor, array = torch.from_dlpack(batch.images), jax.numpy.from_dlpack(batch.images)
    del batch
    assert tensor.is_cuda
    assert tensor.data_ptr() == array.unsafe_buffer_pointer() == address
    assert np.array_equal(tensor.cpu().numpy(), expected)
    assert np.array_equal(np.asarray(array), expected)


def test_writer_takes_jax_arrays(tmp_path, jax):
    expected = np.asarray(photo(64, 48))
    with gdsio.Writer(tmp_path, format="png", device="cuda") as writer:
        writer.write(["a"], jax.numpy.asarray(expected[None]))
    assert np.array_equal(pixels(read_shards(tmp_path)["a"]["png"]), expected)


def test_loader_works_on_a_gpu_that_is_not_the_current_one(shard, torch):
    if torch.cuda.device_count() < 2:
        pytest.skip("needs two GPUs")
    results = []
    for device in ("cuda:0", "cuda:1"):
        with gdsio.torch.Loader(shard, BATCH, device=device, **TRAINING) as loader:
            images, labels = next(iter(loader))
        assert images.device == labels.device == torch.device(device)
        assert torch.cuda.current_device() == 0
        results.append(images.cpu())
    assert torch.equal(*results)


def consume(torch, pairs, *, slowly):
    """Copy each batch on a stream of our own. If `slowly`, drop it long before its copy runs."""
    stream, addresses, dropped_early = torch.cuda.Stream(), set(), False
    all_images = torch.zeros(COUNT // BATCH, BATCH, 3, 224, 224, device="cuda")
    all_labels = torch.zeros(COUNT // BATCH, BATCH, dtype=torch.int64, device="cuda")
    torch.cuda.synchronize()
    for step in range(len(all_images)):
        images, labels = next(pairs)
        with torch.cuda.stream(stream):
            if slowly:
                torch.cuda._sleep(SLOW_CYCLES)
            all_images[step].copy_(images)
            all_labels[step].copy_(labels if labels.is_cuda else labels.pin_memory(), non_blocking=True)
        addresses.add(images.data_ptr())
        if not slowly:
            torch.cuda.synchronize()
        del images, labels
        dropped_early |= not stream.query()
    assert next(pairs, None) is None
    torch.cuda.synchronize()
    assert dropped_early or not slowly
    assert len(addresses) < len(all_images), "no memory was reused, so nothing could race"
    return all_images, all_labels


@pytest.mark.parametrize("way", ["Loader", "decoded"])
def test_a_slow_consumer_on_its_own_stream_equals_a_synchronised_one(shard, files, torch, gpu_backend, way):
    options = TRAINING | gpu_backend | {"prefetch": 2}
    if way == "Loader":
        loader = gdsio.torch.Loader(shard, BATCH, shuffle=True, **options)
    else:
        samples = [(data, number) for number, data in enumerate(files)]
        loader = gdsio.torch.decoded(torch.utils.data.DataLoader(samples, BATCH), 0, **options)
    expected_images, expected_labels = consume(torch, iter(loader), slowly=False)
    loader.set_epoch(0)
    images, labels = consume(torch, iter(loader), slowly=True)
    loader.close()
    assert sorted(labels.flatten().tolist()) == list(range(COUNT))
    assert torch.equal(labels, expected_labels)
    assert torch.equal(images, expected_images)


@pytest.mark.parametrize("way", ["Loader", "decoded"])
def test_cuda_graphs_are_captured_while_batches_are_prefetched(shard, files, torch, gpu_backend, way):
    """Each capture lasts long enough for the runs that were just begun to finish inside it."""
    options = TRAINING | gpu_backend | {"prefetch": 5}
    if way == "Loader":
        loader = gdsio.torch.Loader(shard, BATCH, **options)
    else:
        loader = gdsio.torch.decoded(
            torch.utils.data.DataLoader([(f, 0) for f in files], BATCH), 0, **options
        )
    steps = 0
    with loader, torch.cuda.stream(torch.cuda.Stream()):
        for images, _ in loader:
            doubled, graph = torch.mul(images, 0), torch.cuda.CUDAGraph()
            graph.capture_begin(capture_error_mode="thread_local")
            torch.mul(images, 2, out=doubled)
            time.sleep(0.03)
            graph.capture_end()
            graph.replay()
            steps += torch.equal(doubled, images + images)
    assert steps == COUNT // BATCH


def test_torch_compile_trains_with_cuda_graphs(shard, torch):
    def losses(mode):
        torch.manual_seed(0)
        layers = torch.nn.Conv2d(3, 8, 32, 32), torch.nn.Flatten(), torch.nn.Linear(8 * 7 * 7, COUNT)
        model, found = torch.nn.Sequential(*layers).cuda(), []
        optimiser = torch.optim.SGD(model.parameters(), 0.01)
        model = torch.compile(model, mode=mode) if mode else model
        with gdsio.torch.Loader(
            shard, BATCH, shuffle=True, prefetch=5, codec="fastest", **TRAINING
        ) as loader:
            for images, labels in loader:
                optimiser.zero_grad()
                (loss := torch.nn.functional.cross_entropy(model(images), labels)).backward()
                optimiser.step()
                found.append(loss.item())
        return found

    assert losses("reduce-overhead") == pytest.approx(losses(None), rel=1e-2)
    assert torch._inductor.cudagraph_trees.get_manager(0, create_if_none_exists=False).roots


def test_blocks_come_through_real_cufile(files):
    """NEW_CUFILE may name a libcufile to preload, where the installed one takes no file in /dev/shm."""
    script = """if True:
        import gdsio, hashlib, sys
        from gdsio.loading import blocks
        blocks.WINDOW_BYTES, blocks.BLOCKS_PER_WINDOW = 16 << 20, 8
        for io in "cufile", "compat":
            options = dict(shuffle="blocks", io=io, codec="resident", resize=32, fit="crop")
            with gdsio.Reader(sys.argv[1], 32, **options) as r:
                digest = hashlib.sha256(b"".join(batch.images.get().tobytes() for batch in r))
            print(r.stats["read_route"], r.stats["samples"], digest.hexdigest())
    """
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        for tar in range(4):
            members = {f"{tar}-{n}.jpg": data + bytes(100_000) for n, data in enumerate(files[:128])}
            write_tar(Path(folder, f"{tar}.tar"), members)
        env = environment(LD_PRELOAD=os.environ.get("NEW_CUFILE", ""))
        done = subprocess.run([sys.executable, "-c", script, folder], env=env, capture_output=True, text=True)
    if "io cufile cannot" in done.stderr and not env["LD_PRELOAD"]:
        pytest.skip(done.stderr)
    assert done.returncode == 0, done.stderr
    direct, plain = map(str.split, done.stdout.splitlines())
    assert direct == ["cufile", "512", plain[2]] and plain[0] == "compat"


@pytest.mark.parametrize("memory", ["host", "gpu"])
def test_undecoded_bytes_outlast_a_slow_copy(shard, files, torch, memory):
    stream, copies = torch.cuda.Stream(), torch.zeros(COUNT // BATCH, 1000, dtype=torch.uint8, device="cuda")
    torch.cuda.synchronize()
    reader = gdsio.Reader(
        shard, BATCH - 1, decode=False, memory=memory, device="cuda", last_batch="drop", prefetch=2
    )
    with reader, torch.cuda.stream(stream):
        for step, batch in enumerate(reader):
            head = torch.from_dlpack(batch.images[0])[:1000]
            assert head.is_cuda if memory == "gpu" else head.is_pinned()
            torch.cuda._sleep(SLOW_CYCLES)
            copies[step].copy_(head, non_blocking=True)
            del head, batch
    torch.cuda.synchronize()
    expected = [files[step * (BATCH - 1)][:1000] for step in range(len(copies))]
    assert [row.tobytes() for row in copies.cpu().numpy()] == expected


def test_memory_is_flat_over_twenty_epochs(shard, cupy, gpu_backend):
    gc.collect()
    on_gpu, on_host = [], []
    with gdsio.Reader(shard, BATCH, shuffle=True, prefetch=8, **TRAINING, **gpu_backend) as reader:
        for _ in range(20):
            assert sum(map(len, reader)) == COUNT
            on_gpu.append(used_gpu_memory(cupy) // MIB)
            on_host.append(psutil.Process().memory_info().rss // MIB)
    # An epoch's batches are 294 MiB, and its decoded images 30 MiB.
    assert max(on_gpu[10:]) <= max(on_gpu[:10]) + 96, on_gpu
    assert max(on_host[10:]) <= max(on_host[:10]) + 32, on_host


def test_gpu_memory_bounds_what_the_driver_reports(shard, cupy):
    options = TRAINING | {"device": "cuda", "codec": "resident", "resize": 448}  # an epoch is 1,176 MiB
    first_batch(shard, **options)  # kernels are loaded once, and stay
    gc.collect()
    before = used_gpu_memory(cupy)
    with gdsio.Reader(shard, BATCH, prefetch=16, gpu_memory="512MiB", **options) as reader:
        peak = max(used_gpu_memory(cupy) for _ in range(3) for _batch in reader)
    assert 128 * MIB < peak - before <= (512 + 32) * MIB  # the driver rounds each allocation up


def test_leaving_early_frees_gpu_memory(shard, cupy, gpu_backend):
    reader = gdsio.Reader(shard, BATCH, prefetch=8, **TRAINING, **gpu_backend)
    next(iter(reader))  # kernels and libraries are loaded once, and stay
    gc.collect()
    before, threads = used_gpu_memory(cupy), running()
    for _ in reader:
        during = used_gpu_memory(cupy)
        break
    del _
    assert during > before + 128 * MIB
    assert used_gpu_memory(cupy) <= before + 32 * MIB
    assert running() <= threads


@pytest.mark.parametrize("kind", ["torch", "cupy"])
@pytest.mark.parametrize("device", ["cuda", "cpu"])
def test_writer_waits_for_the_stream_that_makes_the_pixels(tmp_path, torch, cupy, kind, device):
    expected = np.stack([np.asarray(photo(64, 48, seed)) for seed in range(4)])
    finished = torch.from_numpy(expected).cuda()
    images, stream = torch.zeros_like(finished), torch.cuda.Stream()
    given = images if kind == "torch" else cupy.from_dlpack(images)
    with gdsio.Writer(tmp_path, format="png", device=device, workers=1) as writer:
        writer.write(["first"], given[:1])  # starting up would take longer than the producer
        torch.cuda.synchronize()
        with torch.cuda.stream(stream):
            torch.cuda._sleep(10 * SLOW_CYCLES)
            images.copy_(finished)
        writer.write(list("abcd"), given)
        images.zero_()
    samples = read_shards(tmp_path)
    assert np.array_equal([pixels(samples[key]["png"]) for key in "abcd"], expected)


def test_a_forked_child_is_told_why_it_has_no_gpu(cupy):
    with gdsio.Decoder(device="cuda", codec="resident") as decoder:
        expected = decoder([jpeg(0)]).images[0].get()
        errors = [
            in_fork(lambda: len(decoder([jpeg(0)]))),
            in_fork(lambda: len(gdsio.Decoder(device="cuda")([jpeg(0)]))),
        ]
        assert np.array_equal(decoder([jpeg(0)]).images[0].get(), expected)
    for error in errors:
        assert isinstance(error, gdsio.UnavailableError)
        assert all(word in str(error) for word in ("forked", "gdsio.torch.decoded", "spawn"))
