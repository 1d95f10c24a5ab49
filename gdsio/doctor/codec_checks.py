"""Judgements on the GPU's Python packages and on the codecs."""

import functools
import shlex

from gdsio.doctor.findings import Checks, Judgement, listed
from gdsio.doctor.machine import PACKAGES, Package
from gdsio.doctor.machine_checks import Evidence

_NEWEST_CUDA = 13
_CUPY, _, _NVIMGCODEC = PACKAGES


def _installed(evidence: Evidence) -> list[Package]:
    return [package for builds in evidence.machine.packages.values() for package in builds]


def _wanted_cuda(evidence: Evidence) -> int:
    """The CUDA to install packages for: one that is in use and that the driver runs, with CuPy's first."""
    newest = min((evidence.trials.driver.cuda or (_NEWEST_CUDA,))[0], _NEWEST_CUDA)
    builds = evidence.machine.packages[_CUPY] or _installed(evidence)
    return max((build.cuda for build in builds if 12 <= build.cuda <= newest), default=newest)


def _pip(evidence: Evidence, patterns: list[str], *, force: bool = False) -> str:
    cuda = _wanted_cuda(evidence)
    # Builds for two CUDAs share their files, so removing one breaks the other.
    spoilt = [builds for builds in evidence.machine.packages.values() if any(b.cuda != cuda for b in builds)]
    remove = " ".join(build.name for builds in spoilt for build in builds)
    add = shlex.join(pattern.format(cuda) + PACKAGES[pattern] for pattern in patterns)
    return (
        f"pip uninstall -y {remove} && " * bool(remove) + f"pip install {'--force-reinstall ' * force}{add}"
    )


def _packages(evidence: Evidence) -> Judgement:
    trials, installed = evidence.trials, _installed(evidence)
    if not (trials.driver.cards and trials.driver.cuda and trials.driver.cuda >= (12, 0)):
        return Judgement("skip", "the GPU packages are not needed without a usable GPU")
    cuda, everything = _wanted_cuda(evidence), list(PACKAGES)
    faults = []
    if wrong := [package.name for package in installed if package.cuda != cuda]:
        faults.append(f"not built for CUDA {cuda}, as this driver and CuPy need: {listed(wrong)}")
    missing = [pattern.format(cuda) for pattern, builds in evidence.machine.packages.items() if not builds]
    if missing and not trials.uses_gpu:  # conda's builds go by other names
        faults.append(f"not installed: {listed(missing)}")
    if trials.breakdown:
        fix = f"{_pip(evidence, everything, force=not faults)}; until then, use --device cpu"
        return Judgement("fail", "; ".join([trials.breakdown, *faults]), fix)
    if faults:
        return Judgement("warn", "; ".join(faults), _pip(evidence, everything))
    if trials.choice and "packages" in (fallback := trials.choice.fallback or ""):
        return Judgement("warn", fallback.rpartition(";")[0], _pip(evidence, everything, force=True))
    versions = [f"{package.name} {package.version}" for package in installed]
    return Judgement("ok", listed(versions or ["the GPU packages load"]))


def _cpu_codec(evidence: Evidence) -> Judgement:
    proof = evidence.trials.cpu_codec
    if proof.works:
        return Judgement("ok", f"the CPU codec decodes and encodes JPEG correctly ({proof.detail})")
    fix = "pip install --force-reinstall pillow simplejpeg"
    return Judgement("fail", f"the CPU codec does not work: {proof.detail}", fix)


def _trial(name: str, action: str, instead: str, evidence: Evidence) -> Judgement:
    if not (proof := evidence.trials.gpu_codecs.get(name)):
        return Judgement("skip", f"nvImageCodec was not asked to {action}")
    if proof.works:
        return Judgement("ok", f"nvImageCodec can {action} ({proof.detail})")
    fix = f"{_pip(evidence, [_NVIMGCODEC], force=True)}; until then, use {instead}"
    if "out of memory" in proof.detail:
        fix = "free some of the GPU's memory (nvidia-smi lists who holds it), or use --device cuda:N"
    return Judgement("fail", f"nvImageCodec cannot {action}: {proof.detail}", fix)


def _extensions(evidence: Evidence) -> Judgement:
    if not (proof := evidence.trials.gpu_codecs.get("extensions")):
        return Judgement("skip", "nvImageCodec's extensions were not looked for")
    if proof.works:
        return Judgement("ok", f"nvImageCodec has loaded {proof.detail}")
    return Judgement("warn", f"nvImageCodec has not loaded {proof.detail}", _pip(evidence, [_NVIMGCODEC]))


def _jpeg_engines(evidence: Evidence) -> Judgement:
    proofs = evidence.trials.gpu_codecs
    if "jpeg-engines" not in proofs or not proofs["gpu-decode"].works:
        return Judgement("skip", "hardware JPEG engines were not looked for")
    if proofs["jpeg-engines"].works:
        return Judgement("ok", "the GPU's hardware JPEG engines work")
    detail = proofs["jpeg-engines"].detail
    return Judgement("ok", f"no hardware JPEG engine can be used ({detail}), so CUDA cores decode")


CODECS: Checks[Evidence] = {
    "jpeg-engines": _jpeg_engines,
    "gpu-decode": functools.partial(_trial, "gpu-decode", "decode on the GPU", "--device cpu"),
    "gpu-encode": functools.partial(_trial, "gpu-encode", "encode on the GPU", "--encode-on cpu"),
    "host-encode": functools.partial(_trial, "host-encode", "encode on the CPU", "--encode-on gpu"),
    "extensions": _extensions,
    "packages": _packages,
    "cpu-codec": _cpu_codec,
}
