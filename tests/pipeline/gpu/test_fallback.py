"""The CPU's share of a GPU pipeline: when it starts, how its pixels return, and how it is counted."""

import os
import resource
import threading

import numpy as np
import pytest

import gdsio
from gdsio._util import shared_slots
from gdsio.codec.resident.decoder import BaselineDecoder
from gdsio.pipeline.gpu import engine, fallback, lanes, outputs
from tests.images import encoded, photo
from tests.outputs import visible_files, write_tar

RESIDENT = {"device": "cuda", "codec": "resident", "workers": 2}
WEBP = encoded(photo(40, 30), "WEBP")
JPEG = encoded(photo(40, 30))


@pytest.fixture
def source(tmp_path, cuda):
    """Of every four files, one is for the GPU, two for the CPU and one is damaged."""
    files = {}
    for number in range(12):
        image = photo(40 + number, 30, number)
        files[f"{number:02}a.jpg"] = encoded(image)
        files[f"{number:02}b.webp"] = encoded(image, "WEBP")
        files[f"{number:02}c.jpg"] = encoded(image.convert("CMYK"))
        files[f"{number:02}d.jpg"] = encoded(image)[:-40]
    return write_tar(tmp_path / "in.tar", files)


def assert_as_on_the_cpu(source, **options):
    gdsio.convert(source, source.parent / "cpu", device="cpu", workers=1, **options)
    report = gdsio.convert(source, source.parent / "gpu", **RESIDENT, **options)
    assert visible_files(source.parent / "gpu") == visible_files(source.parent / "cpu")
    return report


def record_calls(monkeypatch, owner, name):
    calls, original = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *arguments: calls.append(arguments) or original(*arguments))
    return calls


def test_the_report_counts_each_kind_and_its_cost(source, tmp_path, gpu_backend):
    report = gdsio.convert(source, tmp_path / "out", resize=24, **gpu_backend)
    assert (report.decoded_by, report.rejected) == ({gpu_backend["codec"]: 12, "cpu": 24}, 12)
    assert {kind: cost["images"] for kind, cost in report.fallback_kinds.items()} == {
        "WebP": 12,
        "CMYK JPEG": 12,
    }
    assert 0 < sum(cost["time_share"] for cost in report.fallback_kinds.values()) <= 1
    assert any("WebP 12" in note and "CMYK JPEG 12" in note for note in report.notes)
    assert gdsio.convert(source, tmp_path / "cpu", device="cpu", workers=1).fallback_kinds == {}


def test_its_images_take_the_gpu_transform(source, monkeypatch):
    resized_on_cpu = record_calls(monkeypatch, outputs.Output, "write_transformed")
    assert_as_on_the_cpu(source, resize="24x20", fit="pad", filter="bicubic")
    assert not resized_on_cpu


def test_under_lanczos_it_keeps_pillows_pixels(tmp_path, cuda, monkeypatch):
    resized_on_cpu = record_calls(monkeypatch, outputs.Output, "write_transformed")
    assert_as_on_the_cpu(write_tar(tmp_path / "in.tar", {"a.webp": WEBP}), resize=20, filter="lanczos")
    assert resized_on_cpu


def test_many_batches_share_few_slots(source, monkeypatch):
    monkeypatch.setattr(engine.GpuEngine, "batch_images", 7)
    monkeypatch.setattr(fallback, "_TASK_IMAGES", 1)
    monkeypatch.setattr(fallback, "_TASKS_PER_WORKER", 1)
    released = record_calls(monkeypatch, shared_slots.SharedSlots, "release")
    assert_as_on_the_cpu(source, resize=24)
    slots = {slot for _, slot in released}
    assert len(released) == 36 and len(slots) <= 2 * RESIDENT["workers"] * (engine._BATCHES_READ + 1)


def test_pixels_come_by_pipe_where_shared_memory_is_refused(source, monkeypatch):
    resized_on_cpu = record_calls(monkeypatch, outputs.Output, "write_transformed")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (shared_slots.SLOT_BYTES, limits[1]))  # only one slot is usable
    try:
        assert assert_as_on_the_cpu(source, resize=24).decoded_by == {"resident": 12, "cpu": 24}
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert resized_on_cpu


def test_it_starts_before_the_gpu_and_no_lane_waits_for_it(tmp_path, cuda, monkeypatch):
    """The first batches wait for the CPU until a later one has been read and has had the only lane."""
    monkeypatch.setattr(engine.GpuEngine, "batch_images", 2)
    monkeypatch.setattr(engine, "_CONVERT_SCALE", 1)
    monkeypatch.setattr(lanes, "LANES", 1)
    monkeypatch.setattr(engine, "_BATCHES_READ", 1)
    started, decoded_after, third_decoded = (
        record_calls(monkeypatch, fallback.CpuFallback, "_submit"),
        [],
        threading.Event(),
    )
    decode, wait = BaselineDecoder.decode, fallback.result_of

    def counted_decode(*arguments):
        decoded_after.append(len(started))
        if len(decoded_after) == 3:
            third_decoded.set()
        return decode(*arguments)

    def late_result(future):
        with fallback.waiting():
            assert third_decoded.wait(60)
        return wait(future)

    monkeypatch.setattr(BaselineDecoder, "decode", counted_decode)
    monkeypatch.setattr(fallback, "result_of", late_result)
    files = {f"{number}.jpg": WEBP if number % 2 else JPEG for number in range(6)}
    assert gdsio.convert(write_tar(tmp_path / "in.tar", files), tmp_path / "out", **RESIDENT).converted == 6
    assert all(count > number for number, count in enumerate(decoded_after))


@pytest.mark.parametrize(
    ("large", "small", "options", "on_cpu"),
    [(1, 5, {}, 1), (4, 1, {}, 0), (1, 5, {"filter": "lanczos"}, 0)],
    ids=["among small ones", "among its like", "under lanczos"],
)
def test_a_file_that_would_stall_its_batch_goes_to_the_cpu(
    tmp_path, cuda, monkeypatch, large, small, options, on_cpu
):
    monkeypatch.setattr(BaselineDecoder, "latency_seconds", lambda _, headers: 1.0 * (headers["width"] > 100))
    files = [encoded(photo(200, 150))] * large + [JPEG] * small
    source = write_tar(tmp_path / "in.tar", {f"{number}.jpg": data for number, data in enumerate(files)})
    if options:
        report = gdsio.convert(source, tmp_path / "out", resize=24, **RESIDENT, **options)
    else:
        report = assert_as_on_the_cpu(source, resize=24)
    assert report.decoded_by.get("cpu", 0) == on_cpu


def test_a_slot_gives_back_the_pages_of_a_large_image():
    slots, data = shared_slots.SharedSlots(), np.random.default_rng(0).bytes(20 << 20)
    first, second = slots.acquire(), slots.acquire()
    assert second.write(data, 0) and not first.write(data, 50 << 20)
    slots.move_into(second, copy := np.empty(len(data), np.uint8))
    assert copy.tobytes() == data
    slots.release(second)
    assert 512 * os.stat(second.path).st_blocks == 16 << 20 and slots.acquire() == second
    slots.close()


def test_a_single_call_keeps_a_large_file_on_the_gpu_if_the_cpu_is_slower(cuda, monkeypatch):
    monkeypatch.setattr(BaselineDecoder, "latency_seconds", lambda _, headers: 0.1 * (headers["width"] > 100))
    monkeypatch.setattr(BaselineDecoder, "cpu_seconds_per_pixel", 0.2 / (200 * 150))
    started = record_calls(monkeypatch, fallback.CpuFallback, "_submit")
    with gdsio.Decoder(**RESIDENT | {"workers": 16}) as decoder:
        assert len(decoder([encoded(photo(200, 150)), JPEG, JPEG])) == 3 and not started


def test_finished_jobs_are_forgotten_while_every_slot_is_busy(source, monkeypatch):
    monkeypatch.setattr(engine.GpuEngine, "batch_images", 4)
    monkeypatch.setattr(fallback, "_TASKS_PER_WORKER", 0)
    calls = record_calls(monkeypatch, fallback.CpuFallback, "_submit")
    assert_as_on_the_cpu(source, resize=24)
    assert calls[0][0]._jobs == []
