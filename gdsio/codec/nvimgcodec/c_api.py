"""Batch decoding through nvImageCodec's C interface.

Its Python decoder allocates each image by itself and gives up the GIL several times for each, which
halves the rate of a threaded pipeline. It also crashes if an image outlives its stream. This one
decodes into memory that we own.
"""

import ctypes
import functools
import threading
from collections.abc import Sequence
from typing import Any

import numpy as np

from gdsio._util.columns import Mask, Records, Spans
from gdsio._util.threads import waiting
from gdsio.codec.nvimgcodec import library
from gdsio.cuda.images import GpuImages
from gdsio.errors import MachineError

CPU_ONLY, GPU_ONLY, HYBRID_CPU_GPU, HW_GPU_ONLY = 1, 2, 3, 4
_NO_DEVICE, _NO_SUCH_BACK_END = -99999, 7
_UINT8, _INTERLEAVED_RGB, _SRGB, _ON_DEVICE, _ON_HOST, _FIXED_LOAD, _DECODED = 0x802, 8, 1, 1, 2, 2, 1
_SONAME = "libnvimgcodec.so.0"
_POINTER = "u8"
_starting = threading.Lock()
_TAGS: dict[np.dtype[np.void], int] = {}  # the `struct_type` by which the library knows each struct


def _struct(tag: int, **fields: Any) -> np.dtype[np.void]:
    head = {"struct_type": "i4", "struct_size": "u8", "struct_next": _POINTER}
    _TAGS[dtype := np.dtype(list((head | fields).items()), align=True)] = tag
    return dtype


_INSTANCE = _struct(2, builtin="i4", extensions="i4", path=_POINTER, log="i4", logger=_POINTER, filters="2u4")
_DECODE_PARAMS = _struct(5, apply_orientation="i4")
_ORIENTATION = _struct(7, rotated="i4", flip_x="i4", flip_y="i4")
_PLANE = _struct(
    12, width="u4", height="u4", row_stride="u8", channels="u4", sample_type="i4", precision="u1"
)
_IMAGE = _struct(
    11,
    codec_name="S256",
    color_spec="i4",
    subsampling="i4",
    sample_format="i4",
    orientation=_ORIENTATION,
    plane_count="u4",
    plane=_PLANE,
    other_planes=f"V{31 * _PLANE.itemsize}",
    buffer=_POINTER,
    buffer_kind="i4",
    stream=_POINTER,
)
_BACKEND = _struct(17, kind="i4", params=_struct(29, load_hint="f4", policy="i4"))
_EXECUTION = _struct(
    30,
    allocators=f"2{_POINTER}",
    threads="i4",
    executor=_POINTER,
    device="i4",
    pre_init="i4",
    skip_pre_sync="i4",
    backend_count="i4",
    backends=_POINTER,
)


def _new(dtype: np.dtype[np.void], count: int = 1, **values: Any) -> Records:
    records = np.zeros(count, dtype)
    records["struct_type"], records["struct_size"] = _TAGS[dtype], dtype.itemsize
    for name, value in values.items():
        records[name] = value
    return records


@functools.cache
def _function(name: str, arguments: int, *, quick: bool = False) -> Any:
    """A function whose arguments all pass as words. A quick one keeps the GIL."""
    library.load()
    function = (ctypes.PyDLL if quick else ctypes.CDLL)(_SONAME)[f"nvimgcodec{name}"]
    function.argtypes = [ctypes.c_void_p] * arguments
    return function


def _call(name: str, *arguments: Any) -> int:
    words = [value.ctypes.data if isinstance(value, np.ndarray) else value for value in arguments]
    return int(_function(name, len(words))(*words))


def _require(name: str, *arguments: Any) -> None:
    if status := _call(name, *arguments):
        raise MachineError(f"nvImageCodec failed: {name} gave status {status}; run gdsio doctor")


@functools.cache
def _instance() -> int:
    handle = np.zeros(1, _POINTER)
    _require("InstanceCreate", handle, _new(_INSTANCE, builtin=1, extensions=1))
    return int(handle[0])


def _slots(array: Any) -> range:
    return range(array.ctypes.data, array.ctypes.data + array.nbytes, array.itemsize)


class BatchDecoder:
    """One of the library's decoders, limited to some `kinds` of back end. With no `device`, host memory."""

    def __init__(self, device: int | None, threads: int, kinds: Sequence[int], options: str) -> None:
        self._buffer_kind = _ON_HOST if device is None else _ON_DEVICE
        load = _new(_BACKEND["params"], load_hint=1.0, policy=_FIXED_LOAD)
        backends = _new(_BACKEND, len(kinds), kind=kinds, params=load)
        where = _NO_DEVICE if device is None else device
        execution = _new(_EXECUTION, threads=threads, device=where, backend_count=len(kinds))
        execution["backends"] = backends.ctypes.data
        handle = np.zeros(1, _POINTER)
        with waiting():
            with _starting:  # or two lanes could each make an instance
                self._instance = _instance()
            status = _call("DecoderCreate", self._instance, handle, execution, options.encode())
        if status not in (0, _NO_SUCH_BACK_END):
            raise MachineError(f"nvImageCodec cannot make a decoder (status {status}); run gdsio doctor")
        self.exists = not status
        self._handle = int(handle[0])

    def decode(self, files: Spans, targets: GpuImages, stream: int) -> Mask:
        """Queue the decoding of files in host memory into `targets`. Says which of them it took."""
        count, instance = len(files), self._instance
        plane = _new(_PLANE, count, channels=3, sample_type=_UINT8, row_stride=targets.pitches)
        plane["width"], plane["height"] = targets.widths, targets.heights
        layouts = _new(
            _IMAGE, count, color_spec=_SRGB, sample_format=_INTERLEAVED_RGB, plane_count=1, plane=plane
        )
        layouts["orientation"], layouts["buffer"] = _new(_ORIENTATION), targets.addresses
        layouts["buffer_kind"], layouts["stream"] = self._buffer_kind, stream
        sources, images = np.zeros((2, count), _POINTER)
        open_source = _function("CodeStreamCreateFromHostMem", 5, quick=True)
        open_image = _function("ImageCreate", 3, quick=True)
        starts, sizes = (files.buffer.ctypes.data + files.offsets).tolist(), files.sizes.tolist()
        try:
            opened = np.ones(count, bool)
            rows = zip(_slots(sources), starts, sizes, _slots(images), _slots(layouts), strict=True)
            for row, (source, start, size, image, layout) in enumerate(rows):
                if open_source(instance, source, start, size, None) or open_image(instance, image, layout):
                    opened[row] = False
            if opened.any():
                opened[opened] = self._run(sources[opened], images[opened])
            return opened
        finally:
            for kind, handles in (("CodeStream", sources), ("Image", images)):
                destroy = _function(f"{kind}Destroy", 1, quick=True)
                for handle in handles[handles != 0].tolist():
                    destroy(handle)

    def _run(self, sources: Any, images: Any) -> Mask:
        future, size = np.zeros((2, 1), _POINTER)
        statuses, params = np.zeros(len(sources), np.uint32), _new(_DECODE_PARAMS)
        with waiting():
            _require("DecoderDecode", self._handle, sources, images, len(sources), params, future)
            try:
                _require("FutureWaitForAll", int(future[0]))
                _require("FutureGetProcessingStatus", int(future[0]), statuses, size)
            finally:
                _call("FutureDestroy", int(future[0]))
        return np.asarray(statuses == _DECODED)

    def close(self) -> None:
        if self.exists:
            self.exists = False
            _call("DecoderDestroy", self._handle)
