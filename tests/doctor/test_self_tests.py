"""Doctor from end to end, with its child processes: on the emulated GPU, with none, and on a real one."""

import os
import random
import re
import signal
import subprocess
import sys
import tempfile
import time

import pytest

import gdsio
from gdsio.codec.video.nvdec import library as nvdec
from gdsio.doctor import bench, codec_tests, video_test
from gdsio.doctor.findings import Plan
from gdsio.options import Hardware
from gdsio.pipeline.choice import choose
from gdsio.storage.gds_probe.system import cufile_config, has_nvidia_fs
from tests.doctor.machines import FALLING_BACK, emulate_in_children, faults, named

NO_GPU = "driver.query = lambda: driver.Driver(problem='the NVIDIA driver sees no GPU')"


@pytest.fixture
def nvimgcodec():
    try:
        from nvidia import nvimgcodec  # noqa: F401
    except ImportError:
        pytest.skip("nvImageCodec is not installed")


@pytest.fixture
def no_gpu(tree, monkeypatch):
    monkeypatch.setattr("gdsio.cuda.driver.query", lambda: gdsio.cuda.driver.Driver(problem="no GPU"))
    emulate_in_children(monkeypatch, tree, NO_GPU)


@pytest.fixture
def small_bench(monkeypatch):
    monkeypatch.setattr(bench, "FILE_BYTES", 8 << 20)
    monkeypatch.setattr(bench, "IMAGES_PER_TAR", 16)
    monkeypatch.setattr(bench, "TARS", dict.fromkeys(bench.TARS, 2))


def test_a_machine_where_gds_works(tree, monkeypatch, nvimgcodec):
    tree.write("dev/nvidiactl", "")
    emulate_in_children(monkeypatch, tree)
    result = gdsio.diagnose(tree.data, require="gds")
    assert result.plans == (Plan(str(tree.data), "cuda:0", "nvimgcodec", "nvimgcodec-gpu", "compat", "gds"),)
    assert result.ok and "reads compat (gds with --codec resident), writes gds" in result.verdict[1]
    tried = ("gpu-decode", "gpu-encode", "host-encode", "jpeg-engines", "route-gds", "route-cufile")
    assert {named(result, name).status for name in tried} == {"ok"}


def test_nvdec_is_tried(nvdec_library, monkeypatch):
    (result,) = codec_tests.videos(0)
    assert result.works and "HEVC" in result.detail
    monkeypatch.setattr(video_test, "decode_frames", lambda *_: 2 * [codec_tests.sample_image()])
    assert [each.detail for each in codec_tests.videos(0)] == ["it gave wrong pixels"]
    monkeypatch.setitem(sys.modules, "PyNvVideoCodec", None)
    assert "needs the nvdec extra" in next(codec_tests.videos(0)).detail


def test_compatibility_mode_and_wrong_pixels_are_called_what_they_are(tree, monkeypatch, nvimgcodec):
    swapped = "emulator.c_api._INTERLEAVED_RGB = 10  # which is BGR"
    emulate_in_children(monkeypatch, tree, FALLING_BACK + swapped)
    result = gdsio.diagnose(tree.data)
    assert result.plans[0].write_route == "compat" and "No GDS: nvidia-fs driver" in result.verdict[1]
    assert "which is not GDS" in named(result, "route-cufile").found
    assert not result.ok and "wrong pixels" in result.first_fix.found


def test_a_library_that_crashes_as_it_loads(tree, monkeypatch):
    tree.without_nvidia_fs()
    emulate_in_children(monkeypatch, tree, "emulator.library.load = os.abort")
    result = gdsio.diagnose(tree.data)
    assert "loading the GPU packages crashed" in result.verdict[0] and "--device cpu" in result.first_fix.fix
    assert not result.ok and named(result, "route-compat").status == "ok"


@pytest.mark.parametrize("device_node", [False, True])
def test_a_driver_that_crashes(tree, monkeypatch, device_node):
    if device_node:
        tree.write("dev/nvidiactl", "")
    emulate_in_children(monkeypatch, tree, "driver.query = os.abort")
    result = gdsio.diagnose(tree.data)
    assert "starting the NVIDIA driver crashed" in result.first_fix.found
    assert not result.ok and named(result, "cpu-codec").status == "ok"


def test_a_device_node_with_no_gpu_behind_it(tree, no_gpu):
    tree.write("dev/nvidiactl", "")
    result = gdsio.diagnose(tree.data)
    assert result.plans == (Plan(str(tree.data), "cpu", "cpu", "cpu", "compat", "compat"),)
    assert result.ok and faults(result) == {"gpu"}


def test_a_file_system_that_no_driver_would_help_is_blamed_once(tree, monkeypatch, nvimgcodec):
    tree.without_nvidia_fs()
    tree.mount("tmpfs", "tmpfs")
    emulate_in_children(monkeypatch, tree, FALLING_BACK)
    result = gdsio.diagnose(tree.data, require="gds")
    assert result.verdict[1].endswith("No GDS: tmpfs has no direct path.")
    assert faults(result) == {"nvidia-fs", "file-system", "require"}
    assert named(result, "route-gds").found == "the gds route was not tried: tmpfs has no direct path"


def test_no_gpu_and_a_read_only_path(tree, no_gpu, read_only):
    (tree.data / "a.tar").write_bytes(random.Random(0).randbytes(10_000))
    result = gdsio.diagnose(tree.data)
    assert result.plans == (Plan(str(tree.data), "cpu", "cpu", "cpu", "compat", None),)
    assert result.ok and faults(result) == {"gpu"} and result.direct_routes == ()
    assert named(result, "route-compat").found == "the compat route can read"


def test_ctrl_c_stops_the_children_and_leaves_nothing(tree, monkeypatch):
    emulate_in_children(monkeypatch, tree, "if sys.orig_argv[-1] != 'parent': time.sleep(1000)")
    script = f"import gdsio; gdsio.storage.gds_probe.probe.SECONDS = 1000; gdsio.diagnose({str(tree.data)!r})"
    command = [sys.executable, "-c", f"import gdsio.storage.gds_probe.probe; {script}", "parent"]
    parent = subprocess.Popen(
        command, env=os.environ | {"TMPDIR": tempfile.gettempdir()}, stderr=subprocess.PIPE
    )
    while len(os.listdir(tempfile.gettempdir())) < 2 and parent.poll() is None:
        time.sleep(0.05)
    time.sleep(0.1)
    assert os.listdir(tree.data)
    parent.send_signal(signal.SIGINT)
    assert b"KeyboardInterrupt" in parent.communicate()[1] and not os.listdir(tree.data)


def speeds(check):
    return [int(number.replace(",", "")) for number in re.findall(r"([\d,]+) (?:MB|images)/s", check.found)]


def test_bench_measures_the_route_and_the_codec(tree, no_gpu, small_bench):
    result = gdsio.diagnose(tree.data, bench=True)
    assert re.search("cold read .*, cached read .*, write ", named(result, "bench-compat").found)
    assert speeds(named(result, "bench-cpu"))[0] > 0
    assert "would limit a job" in result.verdict[-1]


@pytest.mark.parametrize(
    ("read", "write", "words"),
    [
        (1e9, 1e9, "the codec would limit a job at /: storage can serve 8,000"),
        (1e8, None, "storage would limit a job at /: storage can serve 1,000"),
        (1e9, 25e6, "storage would limit a job at /: storage can serve 909"),
    ],
)
def test_the_slower_side_limits_a_job(read, write, words):
    job = bench._Throughput("cpu", images=2000, reads=2000 * 100e3, writes=2000 * 25e3)
    assert bench._bottleneck(bench.Target("/"), job, read, write).found.startswith(words)


@pytest.mark.gpu
@pytest.mark.parametrize("where", [".", "/dev/shm"])
def test_a_real_gpu_gets_the_choice_that_convert_makes(where):
    result = gdsio.diagnose(where, require="cuda")
    assert result.ok, result.verdict
    assert not any("crashed" in check.found or "hung" in check.found for check in result.checks)
    choice, (plan,) = choose(Hardware(), reads=[where], writes=where), result.plans
    assert (plan.device, plan.encoder, plan.write_route) == (
        choice.device,
        choice.encoder,
        choice.write_route,
    )
    for name in (
        "gpu-decode",
        "gpu-encode",
        "host-encode",
        "extensions",
        "route-compat",
        "cpu-codec",
        "libcufile",
    ):
        assert named(result, name).status == "ok", named(result, name)
    if re.search(r"\b(A100|H100|H200)\b", named(result, "gpu").found):
        assert "engines work" in named(result, "jpeg-engines").found
        assert named(result, "nvdec").status == ("ok" if nvdec.is_installed() else "skip")
    assert (named(result, "udev").status == "ok") == os.path.isdir("/run/udev")
    plainly_absent = not has_nvidia_fs() and not cufile_config().wants_p2pdma
    if plainly_absent or where == "/dev/shm":
        assert plan.write_route == "compat" and "No GDS" in result.verdict[1]
        cufile = named(result, "route-cufile")
        assert cufile.status == "warn" or "not GDS" in cufile.found


@pytest.mark.gpu
def test_real_cufile_fails_the_strict_probe_on_tmpfs(monkeypatch):
    monkeypatch.setattr("gdsio.storage.gds_probe.prerequisites.obstacle", lambda *_, **__: None)
    results = gdsio.storage.gds_probe.probe.probe_directions("gds", "/dev/shm", [False, True], 0)
    assert not any(result.works for result in results.values())


@pytest.mark.gpu
def test_bench_on_a_real_gpu(small_bench):
    result = gdsio.diagnose(bench=True)
    for name in ("bench-nvimgcodec", "bench-resident", "bench-compat"):
        assert named(result, name).status == "ok" and speeds(named(result, name))[0] > 0, named(result, name)
