"""Batch decoding and encoding through nvImageCodec's C interface.

Its Python module gives up the GIL for each image, which halves the rate of a threaded pipeline. Its decoder
also crashes if an image outlives its stream. These use memory that we own.
"""

import contextlib
import ctypes
import mmap
import threading
from collections.abc import Iterable, Iterator, Sequence
from itertools import repeat
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gdsio._util.columns import Bytes, Ints, Mask, Records, Spans, bounds_of, round_up
from gdsio._util.threads import Closing, waiting
from gdsio.codec.nvimgcodec import library, structs
from gdsio.codec.nvimgcodec.structs import POINTER, new
from gdsio.cuda.images import GpuImages
from gdsio.errors import GpuMemoryError, MachineError
from gdsio.options import Encoding

CPU_ONLY, GPU_ONLY, HYBRID_CPU_GPU, HW_GPU_ONLY = 1, 2, 3, 4
_NO_DEVICE, _NO_SUCH_BACK_END = -99999, 7
_UINT8, _INTERLEAVED_RGB, _SRGB, _ON_DEVICE, _ON_HOST, _FIXED_LOAD, _SUCCESS = 0x802, 8, 1, 1, 2, 2, 1
_BY_QUALITY, _BASELINE = 2, 0xC0
_SUBSAMPLINGS = {"444": 0, "422": 2, "420": 3}
# The library asks a callback for each file's buffer, and passes it a word of our choice. This C function
# returns that word, so that no encoding thread waits for the GIL.
_IDENTITY = ctypes.cast(ctypes.CDLL(None).labs, ctypes.c_void_p).value
# No file is larger: a JPEG's coefficients average under 19 bits, and stuffing at most doubles them.
_MOST_PIXEL_BYTES, _MOST_HEADER_BYTES, _LARGEST_BLOCK = 16, 1 << 16, 16
_MAP_NORESERVE = 0x4000  # in mmap from Python 3.13
_Handles = NDArray[np.uint64]


def _slots(array: _Handles | Records) -> range:
    return range(array.ctypes.data, array.ctypes.data + array.nbytes, array.itemsize)


def _sparse_buffer(nbytes: int) -> Bytes:
    """Only the pages that are written take memory."""
    try:
        memory = mmap.mmap(-1, nbytes, mmap.MAP_PRIVATE | _MAP_NORESERVE)
    except OSError as error:  # this is the error on which a batch is split
        raise GpuMemoryError(f"no address space is left for the encoder's files: {error.strerror}") from error
    with contextlib.suppress(OSError):  # a kernel without huge pages
        memory.madvise(mmap.MADV_NOHUGEPAGE)
    return np.frombuffer(memory, np.uint8)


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
            self._library, self._instance = library.load(), library.instance()
            status = self._library.call(f"{self._kind}Create", self._instance, handle, execution, text)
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
        handles, instance = np.zeros(len(rows), POINTER), self._instance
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
        future, size = ctypes.c_void_p(), np.zeros(1, POINTER)
        sources, targets, require = sources[opened], targets[opened], self._library.require
        statuses, wait = np.zeros(len(sources), np.uint32), self._library.slow("FutureWaitForAll")
        with waiting(), self._running:
            if not self.exists:
                raise MachineError(f"nvImageCodec's {self._kind.lower()} was closed")
            try:
                try:
                    require(
                        name, self._handle, sources, targets, len(sources), params, ctypes.addressof(future)
                    )
                finally:  # its threads use our memory, so no Python that Ctrl-C could stop may come first
                    status = wait(future) if future else 0
                library.check("FutureWaitForAll", status)
                require("FutureGetProcessingStatus", future.value, statuses, size)
            finally:
                if future:
                    self._library.call("FutureDestroy", future.value)
        opened[opened] = statuses == _SUCCESS
        return np.asarray(opened)

    def close(self) -> None:
        with self._running:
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

    def encode(self, images: GpuImages, encoding: Encoding, stream: int) -> list[memoryview] | None:
        """The files, or None if any failed. On a GPU, it reads the images in the order of `stream`."""
        pixels = round_up(images.widths, _LARGEST_BLOCK) * round_up(images.heights, _LARGEST_BLOCK)
        bounds = bounds_of(_MOST_PIXEL_BYTES * pixels + _MOST_HEADER_BYTES)
        memory = _sparse_buffer(int(bounds[-1]))
        starts = (memory.ctypes.data + bounds[:-1]).tolist()
        jpeg, jpeg_params = new(structs.JPEG_INFO, encoding=_BASELINE), new(structs.JPEG_PARAMS)
        params = new(structs.ENCODE_PARAMS, struct_next=jpeg_params.ctypes.data)
        if encoding.format != "png":
            params["quality_type"], params["quality"] = _BY_QUALITY, encoding.quality
        layouts = self._layouts(images, stream)
        with self._handles("Image", "", _slots(layouts)) as sources:
            layouts["codec_name"], layouts["struct_next"] = encoding.format, jpeg.ctypes.data
            if encoding.format == "jpeg":
                layouts["subsampling"] = _SUBSAMPLINGS[encoding.subsampling]
            with self._handles(
                "CodeStream", "ToHostMem", starts, repeat(_IDENTITY), _slots(layouts)
            ) as files:
                if not self._run("EncoderEncode", sources, files, params).all():
                    return None
                sizes = self._sizes_of(files)
        if not ((sizes > 0) & (sizes <= np.diff(bounds))).all():
            return None
        return [view.data for view in Spans(memory, bounds[:-1], sizes).views()]

    def _sizes_of(self, files: _Handles) -> Ints:
        """Zero where the library cannot say."""
        found, ask = (
            new(structs.CODE_STREAM, len(files)),
            self._library.quick("CodeStreamGetCodeStreamInfo", 2),
        )
        statuses = list(map(ask, files.tolist(), _slots(found)))
        return np.where(statuses, 0, found["size"].astype(np.int64))
