"""Built /proc, /sys, /dev and /etc trees, and libraries for the child processes that doctor starts."""

import json
import os
import shutil
import textwrap
from pathlib import Path

GPU = "0000:17:00.0"
OPEN = "NVRM version: NVIDIA UNIX Open Kernel Module for x86_64  580.82.07  Release Build\nGCC version: 12.3"
PROPRIETARY = "NVRM version: NVIDIA UNIX x86_64 Kernel Module  550.127.05  Tue Oct  8 03:22:07 UTC 2024"
P2PDMA_WORDS = 'RegistryDwords: "RMForceStaticBar1=1;RmForceDisableIomapWC=1;"\nRegistryDwordsPerDevice: ""'


class Tree:
    """At first, a healthy machine with nvidia-fs, and with `data` on XFS on an NVMe partition."""

    def __init__(self, root, data):
        self.root, self.data = root, data
        self.write("proc/sys/kernel/osrelease", "6.8.0-79-generic")
        self.write("proc/sys/kernel/arch", "x86_64")
        self.write("proc/driver/nvidia/version", OPEN)
        self.write("proc/driver/nvidia/params", 'RegistryDwords: ""')
        self.write("proc/driver/nvidia-fs/version", "version: 2.28")
        self.write("proc/driver/nvidia-fs/modules", "nvme: 1\nwekafsio: 1")
        self.write("proc/driver/nvidia-fs/bridges", "")
        self.write("proc/kallsyms", "0000000000000000 T _stext")
        self.write("dev/nvidia-fs0", "")
        self.write("sys/class/nvme/nvme0/transport", "pcie")
        for folder in ("run/udev", "sys/class/iommu", "sys/kernel/iommu_groups"):
            (root / folder).mkdir(parents=True)
        self.gpu("NVIDIA H100 PCIe", 131072)
        self.disk("nvme0n1/nvme0n1p1", partition="1")
        self.disk("nvme0n1")
        self.mount("xfs", "/dev/nvme0n1p1")
        self.cufile({"properties": {"allow_compat_mode": True}})

    def write(self, name, content):
        file = self.root / name
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(content if isinstance(content, bytes) else f"{content}\n".encode())
        return file

    def remove(self, name):
        path = self.root / name
        shutil.rmtree(path) if path.is_dir() else path.unlink()

    def gpu(self, name, bar1_mib):
        self.gpu_name = name
        start, end = (1 << 40, (1 << 40) + (bar1_mib << 20) - 1) if bar1_mib else (0, 0)
        self.write(f"proc/driver/nvidia/gpus/{GPU}/information", f"Model: \t\t {name}\nIRQ: \t 18")
        self.write(f"sys/bus/pci/devices/{GPU}/vendor", "0x10de")
        self.write(f"sys/bus/pci/devices/{GPU}/class", "0x030200")
        self.write(f"sys/bus/pci/devices/{GPU}/resource", f"0x1000 0x1fff 0x0\n{start:#x} {end:#x} 0x14220c")

    def bridge(self, address, config):
        self.write(f"sys/bus/pci/devices/{address}/class", "0x060400")
        self.write(f"sys/bus/pci/devices/{address}/config", config)

    def disk(self, path, slaves=(), **files):
        folder = self.root / "sys/devices/block" / path
        (folder / "slaves").mkdir(parents=True, exist_ok=True)
        for name in slaves:
            (folder / "slaves" / name).touch()
        for name, content in files.items():
            self.write(f"sys/devices/block/{path}/{name.replace('_', '/')}", content)
        (self.root / "sys/class/block").mkdir(parents=True, exist_ok=True)
        (self.root / "sys/class/block" / folder.name).symlink_to(folder)

    def mount(self, kind, source, options="rw"):
        point = str(self.data).replace(" ", "\\040")
        self.write(
            "proc/self/mountinfo",
            "20 1 999:1 / / rw - overlay overlay rw\n"
            f"21 20 999:2 / {point} rw,relatime shared:1 - {kind} {source} {options}\n"
            f"22 20 999:3 / {point}base rw - tmpfs tmpfs rw",
        )

    def cufile(self, settings):
        self.write("etc/cufile.json", "// the site's settings\n" + json.dumps(settings, indent=2))

    def without_nvidia_fs(self):
        self.remove("proc/driver/nvidia-fs")
        self.remove("dev/nvidia-fs0")

    def with_p2pdma(self):
        self.without_nvidia_fs()
        self.write("proc/kallsyms", "0000000000000000 d p2pdma_pgmap_ops")
        self.write("proc/driver/nvidia/params", P2PDMA_WORDS)
        self.write("sys/module/nvme_core/parameters/multipath", "N")
        self.cufile({"properties": {"use_pci_p2pdma": True}, "block": {"nvme": {"use_pci_p2pdma": True}}})


# cuFile with no direct path: it works only while it may fall back, and always starts a log.
FALLING_BACK = """
real_open = kvikio.CuFile.__init__
def open_or_refuse(self, path, flags):
    real_open(self, path, flags)
    if self._through_cufile:
        with open(os.environ.get("CUFILE_LOGFILE_PATH", "cufile.log"), "a") as log:
            log.write(" 01-01-2026 00:00:00:000 [pid=1 tid=1] ERROR  cufio-drv:1 NVMe is not registered\\n")
        if system.cufile_config().get("properties.allow_compat_mode") is False:
            raise RuntimeError("cuFile error at: /src/file_handle.cpp:80: nvidia-fs driver is not loaded")
kvikio.CuFile.__init__ = open_or_refuse
"""


def emulate_in_children(monkeypatch, tree, fault=""):
    """Give every new Python process the emulated GPU and `tree`, and then run `fault` in it."""
    start = f"""
        import os, pathlib, signal, sys, time, types
        sys.modules["pytest"] = types.SimpleNamespace()  # the emulator imports it, which is slow
        from gdsio.cuda import driver
        from gdsio.storage.gds_probe import system
        from tests import emulator
        from tests.emulator.libraries import kvikio
        emulator.install(types.SimpleNamespace(setattr=setattr, setitem=dict.__setitem__))
        sys.modules["PyNvVideoCodec"] = None  # its test needs a kernel, and `tree` has no compiler
        system.ROOT = pathlib.Path({str(tree.root)!r})
    """
    site = tree.write("site/sitecustomize.py", textwrap.dedent(start) + textwrap.dedent(fault)).parent
    search = [str(site), str(Path(__file__).parents[2]), *filter(None, [os.environ.get("PYTHONPATH")])]
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(search))


def named(diagnosis, name):
    (check,) = (check for check in diagnosis.checks if check.name == name)
    return check


def faults(diagnosis):
    return {check.name for check in diagnosis.checks if check.status in ("warn", "fail")}
