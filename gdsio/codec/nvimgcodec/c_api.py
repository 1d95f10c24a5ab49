"""Batch decoding and encoding through nvImageCodec's C interface.

Its Python decoder allocates each image by itself and gives up the GIL several times for each, which
halves the rate of a threaded pipeline. It also crashes if an image outlives its stream. This one
decodes into memory that we own.
"""

import contextlib
import ctypes
import threading
from collections.abc import Iterable, Iterator, Sequence
from itertools import repeat
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gdsio._util.columns import Mask, Records, Spans
from gdsio._util.threads import Closing, waiting
from gdsio.codec.nvimgcodec import library, structs
from gdsio.codec.nvimgcodec.structs import POINTER, new
from gdsio.cuda.images import GpuImages
from gdsio.errors import MachineError
from gdsio.options import Encoding

CPU_ONLY, GPU_ONLY, HYBRID_CPU_GPU, HW_GPU_ONLY = 1, 2, 3, 4
_NO_DEVICE, _NO_SUCH_BACK_END = -99999, 7
_UINT8, _INTERLEAVED_RGB, _SRGB, _ON_DEVICE, _ON_HOST, _FIXED_LOAD, _SUCCESS = 0x802, 8, 1, 1, 2, 2, 1
_BY_QUALITY, _BASELINE = 2, 0xC0
_SUBSAMPLINGS = {"444": 0, "422": 2, "420": 3}
_Resize = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_size_t, ctypes.c_size_t)
_Handles = NDArray[np.uint64]


def _slots(array: _Handles | Records) -> range:
    return range(array.ctypes.data, array.ctypes.data + array.nbytes, array.itemsize)


class _Codec(Closing):
    """One of the library's, limited to some `kinds` of back end. With no `device`, it uses host memory."""

    _kind: str

    def __init__(self, device: int | None, threads: int, kinds: Sequence[int], options: str = "") -> None:
        self._buffer_kind = _ON_HOST if device is None else _ON_DEVICE
        load = new(structs.BACKEND["params"], load_hint=1.0, policy=_FIXED_LOAD)
        backends = new(structs.BACKEND, len(kinds), kind=kinds, params=load)
        where = _NO_DEVICE if device is None else device
        execution = new(structs.EXECUTION, threads=threads, device=where, backend_count=len(kinds))
        execution["backends"] = backends.ctypes.data
        handle, text = np.zeros(1, POINTER), np.array([f"{options}\0".encode()])
        with waiting():
            self._library = library.load()
            status = self._library.call(
                f"{self._kind}Create", self._library.instance, handle, execution, text
            )
        if status not in (0, _NO_SUCH_BACK_END):
            raise MachineError(
                f"nvImageCodec cannot make its {self._kind.lower()} (status {status}); run gdsio doctor"
            )
        self.exists = not status
        self._handle, self._running = int(handle[0]), threading.Lock()

    def _layouts(self, images: GpuImages, stream: int) -> Records:
        plane = new(structs.PLANE, len(images), channels=3, sample_type=_UINT8, row_stride=images.pitches)
        plane["width"], plane["height"] = images.widths, images.heights
        layouts = new(structs.IMAGE, len(images), color_spec=_SRGB, plane_count=1, plane=plane)
        layouts["sample_format"], layouts["orientation"] = _INTERLEAVED_RGB, new(structs.ORIENTATION)
        layouts["buffer"], layouts["buffer_kind"] = images.addresses, self._buffer_kind
        layouts["stream"] = stream
        return layouts

    @contextlib.contextmanager
    def _handles(self, kind: str, how: str, *columns: Iterable[Any]) -> Iterator[_Handles]:
        """A new object of this kind for each row of the columns of arguments. Zero where that failed."""
        create = self._library.quick(f"{kind}Create{how}", 2 + len(columns))
        destroy, rows = self._library.quick(f"{kind}Destroy", 1), list(zip(*columns, strict=False))
        handles, instance = np.zeros(len(rows), POINTER), self._library.instance
        try:
            statuses = [create(instance, slot, *row) for slot, row in zip(_slots(handles), rows, strict=True)]
            yield np.where(statuses, 0, handles)
        finally:
            for handle in handles[handles != 0].tolist():
                destroy(handle)

    def _run(self, name: str, sources: _Handles, targets: _Handles, params: Records) -> Mask:
        """Says which succeeded."""
        if not (opened := (sources != 0) & (targets != 0)).any():
            return np.asarray(opened)
        future, size = np.zeros((2, 1), POINTER)
        sources, targets, require = sources[opened], targets[opened], self._library.require
        statuses = np.zeros(len(sources), np.uint32)
        with waiting(), self._running:
            require(name, self._handle, sources, targets, len(sources), params, future)
            try:
                require("FutureWaitForAll", int(future[0]))
                require("FutureGetProcessingStatus", int(future[0]), statuses, size)
            finally:
                self._library.call("FutureDestroy", int(future[0]))
        opened[opened] = statuses == _SUCCESS
        return np.asarray(opened)

    def close(self) -> None:
        if self.exists:
            self.exists = False
            self._library.call(f"{self._kind}Destroy", self._handle)


class BatchDecoder(_Codec):
    _kind = "Decoder"

    def decode(self, files: Spans, targets: GpuImages, stream: int) -> Mask:
        """Queue the decoding of files in host memory into `targets`. Says which of them it took."""
        starts, sizes = (files.buffer.ctypes.data + files.offsets).tolist(), files.sizes.tolist()
        layouts = self._layouts(targets, stream)
        with (
            self._handles("CodeStream", "FromHostMem", starts, sizes, repeat(None)) as sources,
            self._handles("Image", "", _slots(layouts)) as images,
        ):
            return self._run("DecoderDecode", sources, images, new(structs.DECODE_PARAMS))


class BatchEncoder(_Codec):
    _kind = "Encoder"

    def encode(self, images: GpuImages, encoding: Encoding, stream: int) -> list[bytearray] | None:
        """The files, or None if any failed. On a GPU, it reads the images in the order of `stream`."""
        files = [bytearray() for _ in range(len(images))]

        def resize(row: int, size: int) -> int:
            file = files[row]
            file[size:] = bytes(max(size - len(file), 0))
            return ctypes.addressof(ctypes.c_char.from_buffer(file)) if size else 0

        callback = _Resize(resize)
        jpeg, jpeg_params = new(structs.JPEG_INFO, encoding=_BASELINE), new(structs.JPEG_PARAMS)
        params = new(structs.ENCODE_PARAMS, struct_next=jpeg_params.ctypes.data)
        if encoding.format != "png":
            params["quality_type"], params["quality"] = _BY_QUALITY, encoding.quality
        layouts, rows = self._layouts(images, stream), range(len(images))
        with self._handles("Image", "", _slots(layouts)) as sources:
            layouts["codec_name"], layouts["struct_next"] = encoding.format, jpeg.ctypes.data
            if encoding.format == "jpeg":
                layouts["subsampling"] = _SUBSAMPLINGS[encoding.subsampling]
            with self._handles("CodeStream", "ToHostMem", rows, repeat(callback), _slots(layouts)) as targets:
                return files if self._run("EncoderEncode", sources, targets, params).all() else None
