import os

import pytest

from gdsio._util.processes import ProcessPool
from gdsio.sinks import files
from tests.outputs import write_files
from tests.videos import video


@pytest.fixture(autouse=True)
def quick(request, monkeypatch):
    """Starting workers and waiting for the disk would take most of these tests' time."""
    if "real_workers" not in request.fixturenames:
        start = ProcessPool.__init__
        monkeypatch.setattr(ProcessPool, "__init__", lambda pool, _workers: start(pool, 0))
    monkeypatch.setattr(os, "fsync", lambda _descriptor: None)
    monkeypatch.setattr(files, "sync_file_system", lambda _folder: None)


@pytest.fixture(params=["cpu", "gpu"])
def device(request):
    """No image codec plays a part, so one stands for both. NVDEC takes the H.264 ones of `clips`."""
    if request.param == "cpu":
        return {"device": "cpu", "workers": 1}
    request.getfixturevalue("cuda")
    return {"device": "cuda", "codec": "resident", "workers": 1}


@pytest.fixture(scope="session")
def clips():
    """By name. The frames of the nth show numbers from 100 n."""
    return {
        "jump/a.mp4": video(30),
        "jump/b.webm": video(20, "vp9", "webm", first=100, size=(120, 48)),
        "run/c.mkv": video(12, "hevc", "matroska", first=200),
        "run/d.mov": video(3, "h264", "mov", first=300),
    }


@pytest.fixture(scope="session")
def folder(clips, tmp_path_factory):
    return write_files(tmp_path_factory.mktemp("clips"), clips | {"jump/a.txt": b"a jump"})
