"""Decodes a batch of PNGs, with five launches and one wait."""

import numpy as np
from numpy.typing import NDArray

from gdsio._util.columns import Ints, Mask, Records, Spans, bounds_of, round_up
from gdsio.codec.base import GpuDecoder
from gdsio.codec.resident.decoder.image import column, run_header_kernel
from gdsio.codec.resident.png.host_headers import is_supported
from gdsio.cuda.images import GpuImages, allocate
from gdsio.cuda.kernels import Kernels
from gdsio.cuda.stream import Stream, address
from gdsio.options import Pixels

_HEADER_KERNELS, _KERNELS = Kernels(__file__, "headers.cu"), Kernels(__file__, "batch.cu")
_HEADER, _IMAGE, _IDAT = _HEADER_KERNELS.struct("Header"), _KERNELS.struct("Image"), _KERNELS.struct("Idat")
_GROUP, _INFLATED_TAIL, _NO_COLOUR = _KERNELS.constants("GROUP", "INFLATED_TAIL", "NO_COLOUR")
(_AS_STORED,) = _KERNELS.constants("AS_STORED")
_JOIN_THREADS, _JOIN_BYTES_PER_THREAD = _KERNELS.constants("JOIN_THREADS", "JOIN_BYTES_PER_THREAD")
_INFLATE_THREADS, _MATCH_THREADS, _UNFILTER_THREADS = _KERNELS.constants(
    "INFLATE_THREADS", "MATCH_THREADS", "UNFILTER_THREADS"
)
_ALIGNMENT = 256  # of `allocate`
_BOOKKEEPING = 16  # a file's valid flag, and its place in the grid

# Fitted to the times of single photos and screenshots, of 0.2 to 12 megapixels, on an H100.
_SECONDS_PER_COMPRESSED_BYTE, _SECONDS_PER_INFLATED_BYTE, _SECONDS_PER_ROW = 2.8e-9, 1e-9, 0.4e-6


class PngDecoder(GpuDecoder):
    name = "resident"
    cpu_seconds_per_pixel = 55e-9

    def __init__(self, device: int, cores: int, pixels: Pixels) -> None:
        colour = pixels.background
        self._background = _NO_COLOUR if colour is None else int.from_bytes(bytes(colour), "little")

    @classmethod
    def would_accept(cls, head: bytes, file_size: int) -> bool:
        return is_supported(head, file_size)

    def read_headers(self, stream: Stream, files: Spans) -> Records:
        return run_header_kernel(stream, _HEADER_KERNELS["read_headers"], files, _HEADER)

    def working_bytes(self, headers: Records) -> Ints:
        total: Ints = round_up(np.stack([*_buffer_sizes(headers).values()]), _ALIGNMENT).sum(axis=0)
        return total + _IMAGE.itemsize + _BOOKKEEPING

    def latency_seconds(self, headers: Records) -> NDArray[np.float64]:
        return np.asarray(
            _SECONDS_PER_COMPRESSED_BYTE * headers["compressed_size"]
            + _SECONDS_PER_INFLATED_BYTE * headers["inflated_size"]
            + _SECONDS_PER_ROW * headers["height"]
        )

    def decode(
        self, stream: Stream, files: Spans, as_read: Spans, headers: Records
    ) -> tuple[GpuImages, Mask]:
        count, pitches = len(files), _pitches(headers)
        buffers = {field: allocate(stream, sizes) for field, sizes in _buffer_sizes(headers).items()}
        stream.clear(buffers["symbols"].buffer)
        valid = stream.empty(count, np.int32)
        table = np.zeros(count, _IMAGE)
        table["header"], table["pitch"] = headers, pitches
        table["valid"] = address(valid) + 4 * np.arange(count)
        for field, spans in (buffers | {"file": files}).items():
            table[field] = address(spans.buffer) + spans.offsets
        order = np.argsort(-self.latency_seconds(headers))  # or the GPU idles while the slowest finish
        images = stream.upload(table[order])
        tiles = bounds_of(-(-headers["compressed_size"][order] // (_JOIN_THREADS * _JOIN_BYTES_PER_THREAD)))

        stream.launch(_KERNELS["list_chunks"], count, 1, images)
        stream.launch(_KERNELS["join_chunks"], tiles[-1], _JOIN_THREADS, images, tiles, count)
        stream.launch(_KERNELS["inflate"], count, _INFLATE_THREADS, images)
        stream.launch(_KERNELS["copy_matches"], count, _MATCH_THREADS, images)
        stream.launch(_KERNELS["unfilter"], count, _UNFILTER_THREADS, images, self._background)

        widths, heights = column(headers, "width"), column(headers, "height")
        decoded = GpuImages(table["pixels"].copy(), widths, heights, pitches, buffers["pixels"].buffer)
        return decoded, stream.download(valid).astype(np.bool_)


class SampleDecoder(PngDecoder):
    """For masks: the values that files of one channel store, with no palette, scaling or transparency."""

    def __init__(self) -> None:
        self._background = _AS_STORED


def _pitches(headers: Records) -> Ints:
    return np.asarray(3 * round_up(column(headers, "width"), _GROUP))


def _buffer_sizes(headers: Records) -> dict[str, Ints]:
    """In bytes, by the field of `Image` that points to them."""
    return {
        "pixels": _pitches(headers) * headers["height"],  # first, so that freeing the rest leaves one gap
        "idats": _IDAT.itemsize * (column(headers, "idat_count") + 1),
        "words": column(headers, "compressed_size"),
        "symbols": 2 * column(headers, "inflated_size") + _INFLATED_TAIL,
        "last_row": column(headers, "row_size") + _GROUP * headers["channels"],
    }
