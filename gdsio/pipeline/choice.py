"""The one function that chooses device, codec and routes, and gives its reasons."""

import importlib
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from gdsio.codec import gpu_codec
from gdsio.cuda import driver
from gdsio.cuda.stream import on_device
from gdsio.errors import MachineError, UnavailableError, first_line, needs_extra
from gdsio.options import Encoding, Hardware
from gdsio.storage.gds_probe import probe
from gdsio.storage.gds_probe.child_process import run_in_child
from gdsio.storage.gds_probe.routes import ReadRoutes, find_route
from gdsio.storage.local.kvikio_files import Route

OLDEST_CAPABILITY = (7, 5)
_POSSIBLE_ON_A_CPU = ("auto", "fastest", "cpu", "compat")
# Measured on photos at quality 90. They only have to rank the two encoders.
_CPU_ENCODER_PIXELS_PER_CORE = 100e6
_GPU_ENCODER_IMAGES, _GPU_ENCODER_PIXELS = 4_000, 6e9
_loaded_in_a_child: set[int] = set()  # the GPUs on which nvImageCodec was


@dataclass(frozen=True)
class Choice:
    """What will do the work. With no `devices` it is the CPU, and `codec` and `encoder` are "cpu"."""

    devices: tuple[int, ...]
    codec: str  # "nvimgcodec", "resident" or "cpu"
    encoder: str  # "nvimgcodec-gpu", "nvimgcodec-cpu", "resident" or "cpu"
    read_route: Route  # the best that any of `reads` gets; small reads are always plain calls
    write_route: Route
    cores: int
    fallback: str | None = None  # why `auto` took the CPU
    route_reason: str | None = None  # why `auto` did not take gds
    read_routes: ReadRoutes = field(default_factory=ReadRoutes, compare=False)  # of each file that is read
    gpu_memory: int | None = None

    @property
    def device(self) -> str:
        return "cuda:" + ",".join(map(str, self.devices)) if self.devices else "cpu"

    @property
    def route_notes(self) -> list[str]:
        notes = [f"GPUDirect Storage is not used: {self.route_reason}"] if self.route_reason else []
        return notes + [
            f"the file system of {path} is read over compat: {reason}"
            for path, reason in self.read_routes.refusals.items()
            if reason != self.route_reason
        ]


def choose(
    hardware: Hardware,
    *,
    encoding: Encoding | None = None,
    box: tuple[int, int] | None = None,
    reads: Sequence[str] = (),
    writes: str | None = None,
    default_gpu: int = 0,
) -> Choice:
    """Resolve every `auto`, or raise UnavailableError for an explicit option that cannot be met.

    `encoding` and `box` describe the output, if there is any. `reads` are the archives to be read,
    and `writes` is the folder that shards go to. It makes no context on a GPU in exclusive-process mode.
    """
    cores = hardware.cores()
    device = f"cuda:{default_gpu}" if hardware.device in ("auto", "cuda") else hardware.device
    codec = gpu_codec(hardware.codec)
    needs_library = codec == "nvimgcodec" or (encoding is not None and encoding.format != "jpeg")
    problem = "device is cpu" if hardware.device == "cpu" else gpu_problem(device, needs_library)
    if problem:
        if option := gpu_only_option(hardware):
            raise UnavailableError(f"{option} needs a GPU, but {problem}")
        fallback = None if hardware.device == "cpu" else problem
        return Choice((), "cpu", "cpu", "compat", "compat", cores, fallback)

    from gdsio.codec.registry import needs_host_bytes  # only now, since it loads every GPU codec

    devices = _devices(device, driver.query())
    read_io = "compat" if needs_host_bytes(codec) else hardware.io
    read_route, read_reason = _route(read_io, reads, devices[0], write=False)
    write_route, write_reason = _route(hardware.io, [writes] if writes else (), devices[0], write=True)
    encoder = _encoder(hardware, encoding or Encoding(), box, cores // len(devices))
    reason, read_routes = write_reason or read_reason, ReadRoutes(read_io, devices[0])
    return Choice(devices, codec, encoder, read_route, write_route, cores, None, reason, read_routes)


def gpu_only_option(hardware: Hardware) -> str | None:
    """An explicit option that only a GPU can meet."""
    options = {name: getattr(hardware, name) for name in ("device", "codec", "io", "encode_on")}
    needs_gpu = (f"{name} {value}" for name, value in options.items() if value not in _POSSIBLE_ON_A_CPU)
    return next(needs_gpu, None)


def _devices(device: str, found: driver.Driver) -> tuple[int, ...]:
    if device == "all":
        return tuple(range(len(found.cards)))
    return tuple(map(int, device.removeprefix("cuda:").split(","))) if ":" in device else (0,)


def gpu_problem(device: str, needs_nvimgcodec: bool) -> str | None:
    """Why the GPUs that `device` names cannot be used, if they cannot."""
    found = driver.query()
    if found.problem or not found.cuda:
        return found.problem
    if found.cuda < (12, 0):
        return "the NVIDIA driver runs only CUDA {}.{}, and gdsio needs 12 or newer".format(*found.cuda)
    for index in _devices(device, found):
        if index >= len(found.cards):
            return f"there is no GPU {index}: the driver sees {len(found.cards)}"
        if found.cards[index].capability < OLDEST_CAPABILITY:
            return f"{found.cards[index].name} is older than compute capability 7.5"
    index = _devices(device, found)[0]
    # Checking for nvImageCodec makes a context, which would shut out the probes and the worker for this GPU.
    in_child = needs_nvimgcodec and found.cards[index].exclusive and not found.cards[index].has_context
    extra = f"cu{min(found.cuda[0], 13)}"
    problem = next(_package_problem(index, needs_nvimgcodec and not in_child, extra))
    if problem or not in_child or index in _loaded_in_a_child:
        return problem
    outcome = run_in_child(_package_problem, index, True, extra, seconds=probe.SECONDS)
    if not (problem := outcome.results[0] if outcome.results else f"loading nvImageCodec {outcome.failure}"):
        _loaded_in_a_child.add(index)
    return problem


def _package_problem(device: int, needs_nvimgcodec: bool, extra: str) -> Iterator[str | None]:
    """Yields one answer, as `run_in_child` takes it."""
    problem = None
    try:
        _load_packages(device, needs_nvimgcodec)
    except MachineError as error:
        problem = driver.explain_no_context(device, error)
    except Exception as error:  # missing libraries surface as ImportError, OSError and several of CuPy's own
        problem = f"the GPU packages do not load ({first_line(error)}); {needs_extra('the GPU', extra)}"
    yield problem


def _load_packages(device: int, needs_nvimgcodec: bool) -> None:
    cupy = importlib.import_module("cupy")
    cupy.cuda.runtime.getDeviceCount()  # fails if CuPy is for a newer CUDA than the driver
    cupy.cuda.nvrtc.getVersion()
    importlib.import_module("kvikio")
    if needs_nvimgcodec:
        from gdsio.codec.nvimgcodec import library

        with on_device(device):  # a GPU that gives no context is no use either
            library.load()


def _route(io: str, paths: Sequence[str], device: int, *, write: bool) -> tuple[Route, str | None]:
    """The best route of any of `paths`, and why none has a better one."""
    best: Route = "compat"
    refusal = None
    for path in _one_per_file_system(paths) if io != "compat" else ():
        route, reason = find_route(io, path, device, write=write)
        if reason and io != "auto":
            verb = "write to" if write else "read"
            raise UnavailableError(f"io {io} cannot {verb} {path}: {reason}; see gdsio doctor")
        best, refusal = best if reason else route, refusal or reason
    return best, refusal if best == "compat" else None


def _one_per_file_system(paths: Sequence[str]) -> list[str]:
    by_folder = {path if os.path.isdir(path) else os.path.dirname(path): path for path in paths}
    by_device = {os.stat(path).st_dev if os.path.exists(path) else path: path for path in by_folder.values()}
    return list(by_device.values())


def _encoder(hardware: Hardware, encoding: Encoding, box: tuple[int, int] | None, cores: int) -> str:
    if encoding.format != "jpeg":
        if hardware.encode_on == "gpu":
            raise UnavailableError(f"encode_on gpu needs JPEG: nothing encodes {encoding.format} on a GPU")
        return "nvimgcodec-cpu"
    if gpu_codec(hardware.codec) == "resident":
        return "resident"
    if hardware.encode_on != "auto":
        return f"nvimgcodec-{hardware.encode_on}"
    if box is None:
        return "nvimgcodec-gpu"
    from gdsio.codec.nvimgcodec import CORES_FOR_DECODING

    pixels = box[0] * box[1]
    on_cpu = max(1, cores - CORES_FOR_DECODING) * _CPU_ENCODER_PIXELS_PER_CORE / pixels
    on_gpu = min(_GPU_ENCODER_IMAGES, _GPU_ENCODER_PIXELS / pixels)
    return "nvimgcodec-cpu" if on_cpu > on_gpu else "nvimgcodec-gpu"
