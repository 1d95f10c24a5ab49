import functools
import os
import shutil
import signal
from pathlib import Path

import pytest

from gdsio._util.processes import ProcessPool
from gdsio.codec.nvimgcodec import library
from gdsio.cuda import driver
from gdsio.cuda.stream import Stream
from tests import emulator
from tests.outputs import HAS_GPU

pytest_plugins = ["tests.optional_packages", "tests.remote.fixtures"]
WORKERS = 2
_WITHOUT_WORKERS = {"inspection", "loading", "pipeline", "release", "sinks", "sources", "torch", "writer"}


def pytest_configure():
    # A shell's background job ignores SIGINT, and so would the children that tests interrupt.
    signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not HAS_GPU:
        if os.environ.get("GDSIO_REQUIRE_GPU"):
            pytest.fail(f"GDSIO_REQUIRE_GPU is set, but {driver.query().problem}")
        pytest.skip("needs a real GPU")


@pytest.fixture
def real_workers():
    """For a test whose engines must start their worker processes."""


@pytest.fixture(autouse=True)
def _engines_in_process(request, monkeypatch):
    """Starting workers would take most of these tests' time, so engines work as in a DataLoader worker."""
    folders = request.path.relative_to(Path(__file__).parent).parts
    if folders[0] in _WITHOUT_WORKERS and "gpu" not in folders and "real_workers" not in request.fixturenames:
        monkeypatch.setattr("gdsio.pipeline.engine.ProcessPool", lambda workers: ProcessPool(0))


@pytest.fixture(autouse=True)
def _ordinary_scheduling():
    """Under root, the AV1 encoder makes its caller a real-time thread, which starves other tests' threads."""
    if os.sched_getscheduler(0) in (os.SCHED_FIFO, os.SCHED_RR):
        os.sched_setscheduler(0, os.SCHED_OTHER, os.sched_param(0))


def _load_or_skip(load):
    try:
        return load()
    except ImportError:
        pytest.skip("nvImageCodec is not installed")


@pytest.fixture
def cuda(monkeypatch):
    """The real GPU where there is one, and the emulator elsewhere. True for the real one."""
    if not HAS_GPU:
        if not shutil.which("g++"):
            pytest.skip("needs a GPU, or g++ to emulate one")
        emulator.install(monkeypatch)
        monkeypatch.setattr(library, "load", functools.partial(_load_or_skip, library.load))
    return HAS_GPU


@pytest.fixture
def stream(cuda):
    with Stream(0) as entered:
        yield entered


@pytest.fixture
def nvdec_library(cuda):
    """PyNvVideoCodec on a real GPU, and its stand-in elsewhere."""
    pytest.importorskip("av")
    return pytest.importorskip("PyNvVideoCodec")


def _gpu_options(request):
    request.getfixturevalue("cuda")
    if request.param == "nvimgcodec":
        library.load()  # skips now, which a child process of the test could not do later
    return {"device": "cuda", "codec": request.param, "workers": WORKERS}


@pytest.fixture(params=["nvimgcodec", "resident"])
def gpu_backend(request, cuda):
    """Options that select each GPU codec."""
    return _gpu_options(request)


@pytest.fixture(params=["cpu", "nvimgcodec", "resident"])
def backend(request):
    """Options that select each back end, so that one suite covers them all."""
    if request.param == "cpu":
        return {"device": "cpu", "workers": WORKERS}
    return _gpu_options(request)


@pytest.fixture(autouse=True)
def _unpooled_for_the_sanitizer(monkeypatch):
    """An overrun inside a pool's block looks legal to compute-sanitizer."""
    if os.environ.get("GDSIO_SANITIZE"):
        from cupy import cuda

        class Unpooled(cuda.MemoryPool):
            def malloc(self, size):
                return cuda.MemoryPointer(cuda.Memory(size), 0)

        monkeypatch.setattr(cuda, "MemoryPool", Unpooled)
