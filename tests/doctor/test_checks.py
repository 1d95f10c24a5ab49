"""Checks on fake machines. The self-tests' results are faked here; test_self_tests.py runs them."""

import importlib.metadata
import json
import tomllib
from pathlib import Path

import pytest

import gdsio
from gdsio.cuda.driver import Card, Driver
from gdsio.doctor import diagnosis
from gdsio.doctor.codec_tests import GPU_TESTS
from gdsio.doctor.libcufile import Libcufile
from gdsio.doctor.machine import PACKAGES
from gdsio.doctor.self_tests import PathChoices, SelfTests
from gdsio.errors import UsageError, needs_extra
from gdsio.pipeline.choice import Choice
from gdsio.storage.gds_probe.child_process import ChildOutcome
from gdsio.storage.gds_probe.probe import ProbeResult
from tests.doctor.machines import GPU, PROPRIETARY, faults, named

GOOD, BAD = ProbeResult(True, "intact"), ProbeResult(False, "refused")
CU13 = {"cupy-cuda13x": "14.2.0", "kvikio-cu13": "26.10.0", "nvidia-nvimgcodec-cu13": "0.9.0"}


@pytest.fixture
def examine(tree, monkeypatch):
    def examine(gds=BAD, cuda=(13, 0), packages=CU13, fallback=None, codecs=None, **options):
        def self_tests(targets):
            route = "gds" if gds.works else "compat"
            choice = Choice((0,), "nvimgcodec", "nvimgcodec-gpu", "compat", route, 8)
            routes = {"gds": gds, "cufile": GOOD, "compat": GOOD}
            results = {name: GOOD for names in GPU_TESTS.values() for name in names} | (codecs or {})
            if fallback:
                choice = Choice((), "cpu", "cpu", "compat", "compat", 8, fallback)
                routes, results = {"compat": GOOD}, {}
            return SelfTests(
                Driver(cuda, (Card(tree.gpu_name, 80 << 30, (9, 0)),)),
                GOOD,
                dict.fromkeys(targets, PathChoices(choice, choice.encoder, route)),
                {target: {name: {False: p, True: p} for name, p in routes.items()} for target in targets},
                results,
                cufile=None
                if fallback
                else ChildOutcome([Libcufile("/lib/libcufile.so.0", (1, 15))], None, ""),
            )

        def version(name):
            if name not in packages:
                raise importlib.metadata.PackageNotFoundError(name)
            return packages[name]

        monkeypatch.setattr(diagnosis, "run_self_tests", self_tests)
        monkeypatch.setattr(importlib.metadata, "version", version)
        return gdsio.diagnose(tree.data, **options)

    return examine


def test_the_loaded_libcufile_is_named(examine):
    assert named(examine(), "libcufile").found == "libcufile 1.15 is loaded from /lib/libcufile.so.0"
    assert named(examine(fallback="no GPU"), "libcufile").status == "skip"


def raid(tree, level):
    tree.disk("nvme1n1")
    tree.disk("md0", ["nvme0n1p1", "nvme1n1"], md_level=level)
    tree.mount("xfs", "/dev/md0")


def mapped(tree, uuid):
    tree.disk("dm-0", ["nvme0n1p1"], dm_uuid=uuid)
    (tree.root / "sys/dev/block").mkdir(parents=True)
    (tree.root / "sys/dev/block/999:2").symlink_to(tree.root / "sys/devices/block/dm-0")
    tree.mount("xfs", "/dev/mapper/vg-data")


def nfs_over_rdma(tree):
    tree.mount("nfs", "server:/data", "rw,proto=rdma,port=20049")


@pytest.mark.parametrize(
    ("change", "kinds"),
    [
        (lambda tree: None, ["NVMe"]),
        (lambda tree: tree.with_p2pdma(), ["NVMe"]),
        (lambda tree: tree.mount("ext4", "/dev/nvme0n1p1", "rw,data=ordered"), ["NVMe"]),
        (lambda tree: raid(tree, "raid0"), ["NVMe"]),
        (
            lambda tree: (
                nfs_over_rdma(tree),
                tree.write("proc/driver/nvidia-fs/modules", "nvme: 1\nrpcrdma: 1"),
            ),
            ["NVMe", "NFS"],
        ),
    ],
)
def test_healthy_machines(tree, examine, change, kinds):
    change(tree)
    result = examine(gds=GOOD, require="gds")
    assert {check.status for check in result.checks} == {"ok", "skip"}
    assert result.ok and result.first_fix is None and "GDS works here" in result.verdict[1]
    data = json.loads(json.dumps(result.to_dict()))
    assert data == result.to_dict() and data["direct_routes"] == kinds and data["compat_allowed"] is True


def in_container(tree, lacking):
    tree.write(".dockerenv", "")
    tree.remove(lacking)


def half_p2pdma(name, content):
    return lambda tree: (tree.with_p2pdma(), tree.write(name, content))


def unregistered(tree):
    tree.write("proc/driver/nvidia-fs/modules", "wekafsio: 1")


FAILURES = {
    "stock nvme": (unregistered, "storage-drivers", "not registered", "DOCA"),
    "mismatched nvme": (
        lambda tree: (
            unregistered(tree),
            tree.write("proc/kallsyms", "0 t nvme_v2_register_nvfs_dma_ops [nvme]"),
        ),
        *("storage-drivers", "is patched", "match"),
    ),
    "no nvidia-fs": (lambda tree: tree.without_nvidia_fs(), "nvidia-fs", "not loaded", "modprobe nvidia_fs"),
    "no udev": (lambda tree: in_container(tree, "run/udev"), "udev", "missing", "-v /run/udev:/run/udev:ro"),
    "no devices": (lambda tree: in_container(tree, "dev/nvidia-fs0"), "device-nodes", "missing", "--device"),
    "zfs": (lambda tree: tree.mount("zfs", "tank"), "file-system", "zfs", "XFS or ext4"),
    "nfs over tcp": (
        lambda tree: tree.mount("nfs4", "a:/", "proto=tcp"),
        "file-system",
        "RDMA",
        "proto=rdma",
    ),
    "stock nfs": (nfs_over_rdma, "path-driver", "NFS", "MLNX_OFED"),
    "ext4": (lambda tree: tree.mount("ext4", "/dev/nvme0n1p1"), "mount-options", "data=ordered", "fstab"),
    "lvm": (lambda tree: mapped(tree, "LVM-x"), "block-stack", "dm-0 (LVM) on nvme0n1 (NVMe)", "partition"),
    "crypt": (lambda tree: mapped(tree, "CRYPT-LUKS2-x"), "block-stack", "dm-crypt", "partition"),
    "raid5": (lambda tree: raid(tree, "raid5"), "block-stack", "raid5", "RAID0"),
    "sata": (lambda tree: (tree.disk("sda"), tree.mount("xfs", "/dev/sda")), "block-stack", "sda", "NVMe"),
    "nvme over tcp": (
        lambda tree: tree.write("sys/class/nvme/nvme0/transport", "tcp"),
        "block-stack",
        "TCP",
        "NVMe",
    ),
    "geforce": (lambda tree: tree.gpu("NVIDIA GeForce RTX 5090", 32768), "gpu-model", "5090", "data-centre"),
    "proprietary": (
        lambda tree: (tree.without_nvidia_fs(), tree.write("proc/driver/nvidia/version", PROPRIETARY)),
        *("open-module", "550.127.05", "open kernel module"),
    ),
    "multipath": (half_p2pdma("sys/module/nvme_core/parameters/multipath", "Y"), "p2pdma", "multipath", "=N"),
    "registry": (
        half_p2pdma("proc/driver/nvidia/params", 'RegistryDwords: ""'),
        "p2pdma",
        "Dwords",
        "StaticBar1",
    ),
    "old kernel": (half_p2pdma("proc/kallsyms", "0 T _stext"), "p2pdma", "kernel lacks", "CONFIG_PCI_P2PDMA"),
    "p2pdma off": (half_p2pdma("etc/cufile.json", "{}"), "p2pdma", "is off", "properties.use_pci_p2pdma"),
    "p2pdma gpu": (
        lambda tree: (tree.with_p2pdma(), tree.gpu("Tesla T4", 16384)),
        "p2pdma",
        "T4",
        "nvidia-fs",
    ),
    "forced": (
        lambda tree: tree.cufile({"properties": {"force_compat_mode": True}}),
        "overrides",
        "forces",
        "false",
    ),
    "weka writes": (
        lambda tree: tree.mount("wekafs", "default"),
        "path-settings",
        "rdma_write",
        "cufile.json",
    ),
    "denied": (
        lambda tree: tree.cufile({"denylist": {"filesystems": ["xfs"]}}),
        "path-settings",
        "xfs",
        "denylist",
    ),
    "broken json": (lambda tree: tree.write("etc/cufile.json", "{"), "cufile-json", "not valid", "mend"),
    "pinned": (
        lambda tree: tree.cufile({"properties": {"max_device_pinned_mem_size_kb": 1024}}),
        *("pinned-memory", "1024 KiB", "max_device_pinned_mem_size_kb"),
    ),
    "wsl": (
        lambda tree: tree.write("proc/sys/kernel/osrelease", "4.4.0-Microsoft"),
        "wsl",
        "WSL",
        "native Linux",
    ),
    "shadowed": (
        lambda tree: tree.write("bin/gdsio", b"\x7fELF").chmod(0o755),
        *("command", "NVIDIA's benchmark", "python -m gdsio"),
    ),
}


@pytest.mark.parametrize("failure", FAILURES)
def test_each_failure_is_the_first_thing_to_fix(tree, examine, failure):
    change, name, found, fix = FAILURES[failure]
    change(tree)
    result = examine()
    assert (result.first_fix.name, result.first_fix.status) == (name, "warn")
    assert found in result.first_fix.found and fix in result.first_fix.fix
    assert result.ok and not examine(require="gds").ok and examine(require="cufile").ok


@pytest.mark.parametrize(
    "failure", ["stock nvme", "no nvidia-fs", "no devices", "geforce", "multipath", "forced", "wsl"]
)
def test_no_direct_route_is_claimed(tree, examine, failure):
    FAILURES[failure][0](tree)
    assert examine().direct_routes == ()


def bridge_config(control):
    config = bytearray(4096)
    config[0x100:0x104] = (0x148 << 20 | 0x10001).to_bytes(4, "little")  # error reporting, and then ACS
    config[0x148:0x150] = bytes([0x0D, 0, 1, 0, 0x5F, 0, control, 0])
    return bytes(config)


def test_bar1_is_found_behind_a_64_bit_bar0(tree, examine):
    regions = ["0x1000000 0x1ffffff 0x14220c", "0x0 0x0 0x0", "0x2000000000 0x3fffffffff 0x14220c"]
    tree.write(f"sys/bus/pci/devices/{GPU}/resource", "\n".join(regions))
    assert named(examine(), "bar1").status == "ok"


def test_iommu_acs_and_a_small_bar1_are_only_warnings(tree, examine):
    tree.write("sys/class/iommu/dmar0", "")
    tree.write("proc/driver/nvidia-fs/bridges", "0000:40:01.1")
    tree.gpu("NVIDIA RTX A6000", 256)
    result = examine(gds=GOOD, require="gds")
    assert faults(result) == {"iommu", "acs", "bar1"} and result.ok and result.first_fix is None
    assert "0000:40:01.1" in named(result, "acs").found and "256 MiB" in named(result, "bar1").found
    tree.write(f"sys/bus/pci/devices/{GPU}/iommu_group/type", "identity")
    tree.gpu("NVIDIA RTX A6000", 0)
    assert named(examine(), "iommu").status == "ok" and "no BAR1" in named(examine(), "bar1").found


@pytest.mark.parametrize(
    ("config", "status"), [(bridge_config(0x1D), "warn"), (bridge_config(0), "ok"), (bytes(64), "unknown")]
)
def test_acs_without_nvidia_fs(tree, examine, config, status):
    tree.with_p2pdma()
    tree.bridge("0000:16:02.0", config)
    assert named(examine(), "acs").status == status


def test_the_environment_overrides_cufile_json(tree, examine, monkeypatch):
    tree.without_nvidia_fs()
    monkeypatch.setenv("CUFILE_ALLOW_COMPAT_MODE", "false")
    monkeypatch.setenv("KVIKIO_COMPAT_MODE", "ON")
    result = examine()
    assert result.compat_allowed is False and named(result, "overrides").fix == "unset KVIKIO_COMPAT_MODE"
    assert named(result, "compat-mode").fix == "unset CUFILE_ALLOW_COMPAT_MODE"


def test_what_cannot_be_read_is_unknown(tree, examine):
    tree.remove("proc")
    tree.remove("sys")
    unknown = {check.name for check in examine().checks if check.status == "unknown"}
    assert unknown == {"wsl", "open-module", "bar1", "iommu", "acs", "file-system"}


def test_a_check_that_crashes_is_a_finding(tree, examine):
    tree.write(f"sys/bus/pci/devices/{GPU}/resource", "odd\nodder")
    result = examine(gds=GOOD)
    assert "crashed (ValueError" in named(result, "bar1").found and result.direct_routes == ("NVMe",)


def requirements(cuda):
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    return project["optional-dependencies"][f"cu{cuda}"]


@pytest.mark.parametrize(
    ("cuda", "packages", "start"),
    [
        (12, {}, "pip install"),
        (13, {}, "pip install"),
        (12, CU13, "pip uninstall -y cupy-cuda13x kvikio-cu13 nvidia-nvimgcodec-cu13 && pip install"),
        (13, CU13 | {"cupy-cuda12x": "14.2.0"}, "pip uninstall -y cupy-cuda12x cupy-cuda13x && pip install"),
    ],
)
def test_packages_come_with_the_command_that_mends_them(examine, cuda, packages, start):
    result = examine(
        cuda=(cuda, 4), packages=packages, fallback="the GPU packages do not load", require="cuda"
    )
    assert result.first_fix.fix == " ".join([start, *(f"'{each}'" for each in requirements(cuda))])
    assert not result.ok and "on the CPU" in result.verdict[0]


def test_packages_for_an_older_cuda_are_fine(examine):
    older = {pattern.format(12): "1" for pattern in PACKAGES}
    assert named(examine(packages=older), "packages").status == "ok"
    result = examine(packages={"kvikio-cu12": "26.10.0"}, fallback="the GPU packages do not load")
    assert result.first_fix.found == "not installed: cupy-cuda12x and nvidia-nvimgcodec-cu12"


@pytest.mark.parametrize(
    ("driver", "torch", "requires", "fix"),
    [
        (13, "2.11.0", ["nvidia-cudnn-cu13==9.19"], "pip install 'cupy-cuda13x"),
        (13, "2.9.0+cu130", [], "pip uninstall -y cupy-cuda12x"),
        (12, "2.11.0", ["nvidia-cudnn-cu13==9.19"], "a build of torch for CUDA 12"),
        (13, "2.10.0", ["nvidia-cudnn-cu12==9.10"], None),
        (13, "2.11.0+cu128", [], None),
        (13, "2.11.0+cpu", None, None),
    ],
)
def test_cu12_beside_a_torch_for_cuda_13(examine, monkeypatch, driver, torch, requires, fix):
    monkeypatch.setattr(importlib.metadata, "requires", lambda _: requires)
    packages = {pattern.format(12): "1" for pattern in PACKAGES} | {"torch": torch}
    found = named(examine(cuda=(driver, 4), packages=packages), "packages")
    assert found.status == ("warn" if fix else "ok")
    assert not fix or (fix in found.fix and f"torch {torch}" in found.found)


def test_missing_extensions_and_engines(examine):
    result = examine(
        codecs={"extensions": ProbeResult(False, "nvJPEG"), "gpu-decode": BAD, "jpeg-engines": BAD}
    )
    assert "nvidia-nvimgcodec-cu13[all]" in named(result, "extensions").fix and not result.ok
    result = examine(gds=GOOD, codecs={"jpeg-engines": BAD})
    assert "no hardware JPEG engine" in named(result, "jpeg-engines").found and not faults(result)


def test_nvdec_is_optional(examine):
    assert "NVDEC works" in named(examine(), "nvdec").found
    absent = examine(gds=GOOD, codecs={"nvdec": ProbeResult(False, needs_extra("NVDEC", "nvdec"))})
    assert "pip install" in named(absent, "nvdec").found and not faults(absent)
    broken = examine(gds=GOOD, codecs={"nvdec": BAD})
    assert named(broken, "nvdec").status == "warn" and "refused" in named(broken, "nvdec").found and broken.ok


def test_an_installed_gdscheck_is_run_and_used(tree, examine):
    rows = "NVMe : Unsupported\nWekaFS : dmabuf, compat"
    script = f"#!/bin/sh\n: > cufile.log\n[ $1 = -p ] && echo '{rows}'"
    tree.write("usr/local/cuda-13.0/gds/tools/gdscheck", script).chmod(0o755)
    result = examine()
    assert result.direct_routes == ("WekaFS",)
    assert "WekaFS through DMA-BUF" in named(result, "storage").found


@pytest.mark.parametrize(
    "arguments", [{"require": "fast"}, {"gdscheck": "hello"}, {"gdscheck": Path("none")}]
)
def test_wrong_usage(arguments):
    with pytest.raises(UsageError, match=r"require must be|not the output|none: No such file"):
        gdsio.diagnose(**arguments)
