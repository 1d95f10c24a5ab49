"""Checks of the GPU's Python packages and of the codecs."""

import functools
import shlex

from gdsio.doctor.facts import Facts
from gdsio.doctor.findings import Checks, Result, listed
from gdsio.doctor.machine import PACKAGES, Package
from gdsio.errors import needs_extra

_NEWEST_CUDA = 13
_CUPY, _, _NVIMGCODEC = PACKAGES


def _installed(facts: Facts) -> list[Package]:
    return [package for builds in facts.machine.packages.values() for package in builds]


def _wanted_cuda(facts: Facts) -> int:
    """The CUDA major version to install for: one that the driver supports, torch's or else CuPy's."""
    newest = min((facts.tests.driver.cuda or (_NEWEST_CUDA,))[0], _NEWEST_CUDA)
    if (torch := facts.machine.torch) and torch.cuda <= newest:
        return torch.cuda
    builds = facts.machine.packages[_CUPY] or _installed(facts)
    return max((build.cuda for build in builds if 12 <= build.cuda <= newest), default=newest)


def _pip(facts: Facts, patterns: list[str], *, force: bool = False) -> str:
    cuda = _wanted_cuda(facts)
    # Builds for different CUDA versions share files, so removing one breaks the other.
    mismatched = [builds for builds in facts.machine.packages.values() if any(b.cuda != cuda for b in builds)]
    remove = " ".join(build.name for builds in mismatched for build in builds)
    add = shlex.join(pattern.format(cuda) + PACKAGES[pattern] for pattern in patterns)
    install = f"pip install {'--force-reinstall ' * force}{add}"
    return f"pip uninstall -y {remove} && {install}" if remove else install


def _packages(facts: Facts) -> Result:
    tests, installed = facts.tests, _installed(facts)
    if not (tests.driver.cards and tests.driver.cuda and tests.driver.cuda >= (12, 0)):
        return Result("skip", "the GPU packages are not needed without a usable GPU")
    cuda, everything = _wanted_cuda(facts), list(PACKAGES)
    faults, torch = [], facts.machine.torch
    if wrong := [package.name for package in installed if package.cuda != cuda]:
        user = f"torch {torch.version} needs" if torch and torch.cuda == cuda else "this driver and CuPy need"
        faults.append(f"not built for CUDA {cuda}, as {user}: {listed(wrong)}")
    missing = [pattern.format(cuda) for pattern, builds in facts.machine.packages.items() if not builds]
    if missing and not tests.uses_gpu:  # conda's builds go by other names
        faults.append(f"not installed: {listed(missing)}")
    if tests.failure:
        fix = f"{_pip(facts, everything, force=not faults)}; until then, use --device cpu"
        return Result("fail", "; ".join([tests.failure, *faults]), fix)
    if faults:
        return Result("warn", "; ".join(faults), _pip(facts, everything))
    if tests.choice and "packages" in (fallback := tests.choice.fallback or ""):
        return Result("warn", fallback.rpartition(";")[0], _pip(facts, everything, force=True))
    if torch and torch.cuda != cuda:
        found = f"torch {torch.version} is built for CUDA {torch.cuda}, but this driver runs only CUDA {cuda}"
        return Result("warn", found, f"install a build of torch for CUDA {cuda}, or a newer driver")
    versions = [f"{package.name} {package.version}" for package in installed]
    return Result("ok", listed(versions or ["the GPU packages load"]))


def _cpu_codec(facts: Facts) -> Result:
    result = facts.tests.cpu_codec
    if result.works:
        return Result("ok", f"the CPU codec decodes and encodes JPEG correctly ({result.detail})")
    fix = "pip install --force-reinstall pillow simplejpeg"
    return Result("fail", f"the CPU codec does not work: {result.detail}", fix)


def _gpu_codec(name: str, action: str, instead: str, facts: Facts) -> Result:
    if not (result := facts.tests.gpu_codecs.get(name)):
        return Result("skip", f"nvImageCodec was not asked to {action}")
    if result.works:
        return Result("ok", f"nvImageCodec can {action} ({result.detail})")
    fix = f"{_pip(facts, [_NVIMGCODEC], force=True)}; until then, use {instead}"
    if "out of memory" in result.detail:
        fix = "free some of the GPU's memory (nvidia-smi lists who holds it), or use --device cuda:N"
    return Result("fail", f"nvImageCodec cannot {action}: {result.detail}", fix)


def _extensions(facts: Facts) -> Result:
    if not (result := facts.tests.gpu_codecs.get("extensions")):
        return Result("skip", "nvImageCodec's extensions were not looked for")
    if result.works:
        return Result("ok", f"nvImageCodec has loaded {result.detail}")
    return Result("warn", f"nvImageCodec has not loaded {result.detail}", _pip(facts, [_NVIMGCODEC]))


def _jpeg_engines(facts: Facts) -> Result:
    results = facts.tests.gpu_codecs
    if "jpeg-engines" not in results or not results["gpu-decode"].works:
        return Result("skip", "hardware JPEG engines were not looked for")
    if results["jpeg-engines"].works:
        return Result("ok", "the GPU's hardware JPEG engines work")
    detail = results["jpeg-engines"].detail
    return Result("ok", f"no hardware JPEG engine can be used ({detail}), so CUDA cores decode")


def _nvdec(facts: Facts) -> Result:
    if not (result := facts.tests.gpu_codecs.get("nvdec")):
        return Result("skip", "NVDEC was not tried")
    if result.works:
        return Result("ok", f"NVDEC works: {result.detail}")
    if result.detail == needs_extra("NVDEC", "nvdec"):
        return Result("skip", f"the CPU decodes videos; {result.detail}")
    fix = "install the driver's video libraries; in a container, add video to NVIDIA_DRIVER_CAPABILITIES"
    return Result("warn", f"NVDEC does not work, so the CPU decodes videos: {result.detail}", fix)


CODECS: Checks[Facts] = {
    "jpeg-engines": _jpeg_engines,
    "gpu-decode": functools.partial(_gpu_codec, "gpu-decode", "decode on the GPU", "--device cpu"),
    "gpu-encode": functools.partial(_gpu_codec, "gpu-encode", "encode on the GPU", "--encode-on cpu"),
    "host-encode": functools.partial(_gpu_codec, "host-encode", "encode on the CPU", "--encode-on gpu"),
    "nvdec": _nvdec,
    "extensions": _extensions,
    "packages": _packages,
    "cpu-codec": _cpu_codec,
}
