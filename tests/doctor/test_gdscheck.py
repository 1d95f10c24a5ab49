import random

import pytest

import gdsio
from gdsio.errors import UsageError
from tests.data import public_data
from tests.doctor.machines import faults, named

NO_NVME = {"storage", "storage-drivers"}
SAMPLES = {
    "01": ([], True, NO_NVME | {"gpu-model", "log-file"}, "not GDS"),
    "02": (["NVMe"], True, {"bar1"}, "NVMe through nvidia-fs"),
    "03": (["NVMe"], True, {"bar1", "iommu"}, "NVMe through nvidia-fs"),
    "05": (["NVMe"], True, set(), "NVMe through P2PDMA"),
    "06": (["NVMe", "FSx Lustre", "IBM Spectrum Scale", "WekaFS"], True, set(), "through nvidia-fs"),
    "08": ([], False, NO_NVME | {"compat-mode"}, "Compatibility mode is off"),
    "10": ([], False, NO_NVME | {"compat-mode"}, "Compatibility mode is off"),
    "11": ([], True, NO_NVME | {"nvidia-fs"}, "compatibility mode"),
    "12": ([], True, NO_NVME, "no direct path"),
}
BUILT = """\
GDS release version: 1.16.0.1
nvidia_fs version: 2.27 nvidia_fs minimum version: 2.12
DRIVER CONFIGURATION:
NVMe : nvfs, compat
IBM Spectrum Scale : p2pdma, compat
Future FS : c2c
Userspace RDMA : Supported
--rdma_device_status : Up: 1 Down: 0
CUFILE CONFIGURATION:
properties.use_compat_mode : false
properties.force_compat_mode : false
GPU INFO:
GPU index 0 NVIDIA A100 bar:1 bar size (MiB):65536 supports GDS, IOMMU State: Disabled
PLATFORM INFO:
IOMMU: disabled
Nvidia Driver Info Status: Supported(Nvidia Open Driver Installed)
Platform verification succeeded
"""


@pytest.mark.parametrize("number", SAMPLES)
def test_real_outputs(number):
    (file,) = public_data("gdscheck").glob(f"{number}-*.txt")
    routes, allowed, expected, words = SAMPLES[number]
    result = gdsio.diagnose(gdscheck=file, require="gds")
    assert (list(result.direct_routes), result.compat_allowed, result.ok) == (routes, allowed, bool(routes))
    assert faults(result) - {"require"} == expected and words in " ".join(result.verdict)


def test_unknown_rows_are_kept_and_misleading_ones_are_not():
    result = gdsio.diagnose(gdscheck=BUILT)
    assert result.direct_routes == ("NVMe", "Future FS") and not faults(result)


def test_markdown_and_spacing_change_nothing():
    mangled = "".join(f">  **{line.replace(' : ', ':   ')}**\r\n" for line in BUILT.splitlines())
    assert gdsio.diagnose(gdscheck=f"```\n{mangled}```") == gdsio.diagnose(gdscheck=BUILT)


@pytest.mark.parametrize(
    ("old", "new", "name", "direct"),
    [
        ("nvfs, compat", "compat", "storage-drivers", True),
        ("force_compat_mode : false", "force_compat_mode : true", "overrides", False),
        ("force_compat_mode : false", "use_pci_p2pdma : true", "p2pdma", True),
        (" bar:1 bar size (MiB):65536 supports GDS", ": Model Not Supported", "gpu-model", False),
        ("IOMMU: disabled", "Found ACS enabled for switch 0000:87:09.0", "acs", True),
        ("(Nvidia Open Driver Installed)", " only on (nvidia-fs version <= 2.17.4)", "open-module", True),
        ("succeeded", "failed", "verification", True),
    ],
)
def test_each_sign_of_trouble(old, new, name, direct):
    result = gdsio.diagnose(gdscheck=BUILT.replace(old, new))
    assert named(result, name).status == "warn" and bool(result.direct_routes) == direct


def test_a_minimum_version_does_not_mean_loaded():
    text = "nvidia_fs minimum version: 2.12\nNVMe : compat"
    result = gdsio.diagnose(gdscheck=text)
    assert result.first_fix.found == "nvidia-fs is not loaded" and result.compat_allowed is None


def test_damaged_pastes_crash_no_check():
    draw = random.Random(0)
    for _ in range(300):
        lines = [line[: draw.randrange(2 * len(line))] for line in BUILT.splitlines() if draw.random() < 0.8]
        try:
            result = gdsio.diagnose(gdscheck="\n".join(lines))
        except UsageError:
            continue
        assert not any("crashed" in check.found for check in result.checks)
        assert set(result.direct_routes) <= {"NVMe", "Future FS"}
