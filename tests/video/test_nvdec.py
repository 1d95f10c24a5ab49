"""Readers with NVDEC give what they give on the CPU, whoever decodes each clip."""

import functools
import logging
import sys
import threading
import time
import types

import numpy as np
import pytest

import gdsio
from gdsio import augment
from gdsio._util import processes
from gdsio.codec.video.nvdec import session
from gdsio.pipeline.video import task
from gdsio.pipeline.video.backlog import Backlog
from tests import videos
from tests.codec.video.decoding import packet_spans
from tests.outputs import on_host, write_files

video = functools.partial(videos.video, 14, size=(168, 144))
GPU = {"device": "cuda", "codec": "resident", "workers": 1}
SMALL = {"frames": 3, "resize": (48, 32), "fit": "stretch"}
STEPS = [augment.RandAugment(2, 9), augment.RandomErasing(p=1, value="random")]
AUGMENTED = {"resize": 32, "random_crop": True, "flip": 0.5, "augment": STEPS, "mean": 0.5, "std": 0.25}


@pytest.fixture(autouse=True)
def _logged(caplog, nvdec_library):
    caplog.set_level(logging.INFO, "gdsio")


def as_on_the_cpu(folder, files, **options):
    """Asserts that, and gives how many clips each decoder took."""
    source, results = write_files(folder, {f"{n:03}.mp4": data for n, data in enumerate(files)}), []
    for device in ({"device": "cpu", "workers": 1}, GPU):
        with gdsio.Reader(source, 8, **device | options) as reader:
            results.append((list(reader), list(map(str, reader.rejects))))
    (expected, rejects), (found, own_rejects) = results
    assert own_rejects == rejects and len(found) == len(expected)
    for batch, other in zip(found, expected, strict=True):
        assert batch.keys == other.keys and np.array_equal(batch.frame_indices, other.frame_indices)
        assert np.array_equal(batch.matrices, other.matrices)
        views = (each.images if "views" in options else [each.images] for each in (batch, other))
        for clips, others in zip(*views, strict=True):
            assert all(np.array_equal(on_host(clips[row]), others[row]) for row in range(len(batch)))
    return reader.stats["decoded_by"]


def faulty(library, monkeypatch, fault):
    """Has `fault` called before each packet is decoded."""
    create = library.CreateDecoder

    def wrapped(**options):
        real = create(**options)
        methods = {name: getattr(real, name) for name in ("GetWidth", "GetHeight", "setReconfigParams")}
        return types.SimpleNamespace(Decode=lambda packet: fault(packet) or real.Decode(packet), **methods)

    monkeypatch.setattr(library, "CreateDecoder", wrapped)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"orientation": "ignore", "frames": 20, "resize": 16},
        {"resize": 40, "center_crop": 32, "filter": "bicubic", "random_start": True},
        AUGMENTED,
        {"views": [AUGMENTED, {"resize": 16, "layout": "chw"}]},
    ],
)
def test_every_option_gives_the_cpus_result(tmp_path, options):
    files = [video(turn=(90, True)), video("hevc", pixels="yuv420p10le"), video("vp9"), video("mpeg4")]
    assert as_on_the_cpu(tmp_path, files, **{"frames": 3} | options) == {"nvdec": 3, "cpu": 1}


def test_each_cause_is_logged_once(tmp_path, caplog):
    assert as_on_the_cpu(tmp_path, 2 * [video("mpeg4")], **SMALL) == {"cpu": 2}
    assert caplog.text.count("NVDEC does not take MPEG-4 clips, so the CPU decodes them") == 1


def test_a_clip_of_several_groups(tmp_path, monkeypatch):
    monkeypatch.setattr(session, "GROUP_BYTES", 0)
    assert as_on_the_cpu(tmp_path, [video(size=(640, 320))], frames=5) == {"nvdec": 1}


@pytest.mark.parametrize("options", [SMALL, {"frames": 3}, {"frames": 3, "max_pixels": 170 * 144}])
def test_the_cpu_decides_what_is_a_reject(tmp_path, options):
    holed, span = bytearray(video()), packet_spans(video())[1]
    holed[span.stop - 40 : span.stop] = bytes(40)
    files = [video(), holed, video()[:900], b"", video(size=(192, 144)), video(first=5)]
    assert as_on_the_cpu(tmp_path, files, **options) == {"nvdec": 2 if "max_pixels" in options else 3}


def test_a_clip_too_large_to_hold_is_refused_as_on_the_cpu(tmp_path, monkeypatch):
    monkeypatch.setattr(task, "MAX_CLIP_BYTES", 3 * 168 * 144 * 3)
    assert as_on_the_cpu(tmp_path, [video(), video(size=(192, 144))], frames=3) == {"nvdec": 1}


def test_a_failure_after_some_frames_leaves_the_clip_to_the_cpu(tmp_path, nvdec_library, monkeypatch, caplog):
    def fail_late(packet):
        if packet.pts == 12:
            raise RuntimeError("it broke")

    faulty(nvdec_library, monkeypatch, fail_late)
    monkeypatch.setattr(session, "GROUP_BYTES", 0)
    files = [video(size=(640, 320)), videos.video(6)]
    assert as_on_the_cpu(tmp_path, files, frames=7) == {"nvdec": 1, "cpu": 1}
    assert "it broke" in caplog.text


@pytest.fixture
def hanging(nvdec_library, monkeypatch):
    """Set once NVDEC hangs, which it does until the test ends."""
    hung, over = threading.Event(), threading.Event()
    faulty(nvdec_library, monkeypatch, lambda _: hung.set() or not over.wait())
    yield hung
    over.set()
    for thread in decoder_threads():
        thread.join()


def decoder_threads():
    return [thread for thread in threading.enumerate() if thread.name.startswith("gdsio-nvdec")]


def test_after_a_hang_the_cpu_decodes(tmp_path, hanging, monkeypatch, caplog):
    monkeypatch.setattr(processes, "STALL_SECONDS", 0.5)
    assert as_on_the_cpu(tmp_path, 20 * [videos.video(3)], **SMALL) == {"cpu": 20}
    (warning,) = (each.getMessage() for each in caplog.records if each.levelno == logging.WARNING)
    assert "hung for 0.5 s" in warning


def test_closing_does_not_wait_for_a_hang(tmp_path, hanging, monkeypatch):
    monkeypatch.setattr("gdsio.codec.video.nvdec.pool._SECONDS_TO_END", 0.2)
    files = {f"{n:03}.mp4": videos.video(3, "mpeg4" if n < 63 else "h264") for n in range(64)}
    with gdsio.Reader(write_files(tmp_path, files), 32, **SMALL, **GPU) as reader:
        next(batches := iter(reader))
        assert hanging.wait(30)
        started = time.monotonic()
    del batches
    assert time.monotonic() - started < 10


def test_closing_ends_every_decoder(tmp_path):
    source = write_files(tmp_path, {f"{n}.mp4": videos.video(3) for n in range(40)})
    with gdsio.Reader(source, 2, **SMALL, **GPU) as reader:
        next(batches := iter(reader))
        assert decoder_threads()
    assert not decoder_threads()
    del batches


@pytest.mark.parametrize(
    ("options", "cause"), [({"filter": "lanczos"}, "Lanczos"), ({"gpu_memory": "1GiB"}, "gpu_memory")]
)
def test_options_that_leave_all_to_the_cpu(tmp_path, options, cause, caplog):
    assert as_on_the_cpu(tmp_path, [video()], **SMALL, **options) == {"cpu": 1}
    assert cause in caplog.text


def test_without_the_library_the_cpu_decodes(tmp_path, monkeypatch, caplog):
    monkeypatch.setitem(sys.modules, "PyNvVideoCodec", None)
    assert as_on_the_cpu(tmp_path, [video()], **SMALL) == {"cpu": 1}
    assert [each.levelno for each in caplog.records if "nvdec extra" in each.getMessage()] == [logging.INFO]


def test_spare_cores_decode_beside_nvdec(tmp_path, real_workers, nvdec_library, monkeypatch):
    faulty(nvdec_library, monkeypatch, lambda _: time.sleep(0.05))
    monkeypatch.setattr("gdsio.pipeline.video.nvdec._THREADS_PER_ENGINE", 0)
    monkeypatch.setattr("gdsio.pipeline.video.nvdec._CORES_PER_ENGINE", 0)
    files = [videos.video(3, first=n % 5) for n in range(24)]
    counts = as_on_the_cpu(tmp_path, files, **SMALL, workers=3)
    assert counts["nvdec"] >= 4 and counts["cpu"] >= 1 and sum(counts.values()) == 24


def test_a_core_takes_only_what_it_would_finish_sooner():
    def decode(on_gpu):
        time.sleep(0.01 if on_gpu else 0.2)
        return on_gpu

    def shares(count):
        return [future.result() for future in [backlog.submit(decode) for _ in range(count)]]

    with Backlog(2, 1) as backlog:
        assert all(shares(3))
        assert shares(8).count(False) == 1  # which times a core
        assert all(shares(8))
        assert not all(shares(120))
