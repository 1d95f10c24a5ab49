"""What the baseline and progressive decoders share on the host: an `Image` for each file, and its pixels."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gdsio._util.columns import Ints, Mask, Records, Spans, bounds_of, round_up
from gdsio.cuda.images import GpuImages, allocate
from gdsio.cuda.kernels import Kernels
from gdsio.cuda.stream import Dimensions, Stream, address

KERNELS = Kernels(__file__, "batch.cu")
_IMAGE = KERNELS.struct("Image")
WARP, _BLOCK_SIDE, _BLOCKS_PER_TILE = KERNELS.constants("WARP", "BLOCK_SIDE", "BLOCKS_PER_TILE")
_ALIGNMENT = 256  # of `allocate`
_BOOKKEEPING = 64  # a file's valid flag, and its place in the order and in the grids

# Tuning. Kernels that give a scan one thread block get enough threads for the batch's longest.
_SCAN_BYTES_PER_THREAD = 1024
_FEWEST_THREADS, _MOST_THREADS = 64, 1024
_COLOUR_THREADS = 128
_RUNS_PER_TILE = 8 * _COLOUR_THREADS


def run_header_kernel(stream: Stream, kernel: Any, files: Spans, header: np.dtype[np.void]) -> Records:
    """The record that a warp of `kernel` writes for each file."""
    headers = stream.empty(len(files), header)
    spans = np.stack([files.offsets, files.sizes], axis=1, dtype=np.int64)
    stream.launch(kernel, len(files), WARP, files.buffer, spans, headers)
    return stream.download(headers, header).copy()


def column(headers: Records, field: str) -> Ints:
    return headers[field].astype(np.int64)


def pixel_buffers(headers: Records) -> dict[str, Ints]:
    """Sizes in bytes, by the field of `Image` that points to them."""
    return {
        "pixels": _pitches(headers) * headers["height"],  # first, so that freeing the rest leaves one gap
        "samples": _BLOCK_SIDE**2 * column(headers, "blocks"),
    }


def allocated_bytes(*sizes: Ints) -> Ints:
    """The GPU memory that each file takes in a batch with buffers of these sizes."""
    total: Ints = round_up(np.stack(sizes), _ALIGNMENT).sum(axis=0)
    return total + _IMAGE.itemsize + _BOOKKEEPING


def threads_per_scan(scan_sizes: Ints) -> int:
    wanted = int(scan_sizes.max(initial=0)) // _SCAN_BYTES_PER_THREAD
    return min(max(1 << wanted.bit_length(), _FEWEST_THREADS), _MOST_THREADS)


def _runs_across(headers: Records) -> Ints:
    return -(-column(headers, "width") // _BLOCK_SIDE)


def _pitches(headers: Records) -> Ints:
    return 3 * _BLOCK_SIDE * _runs_across(headers)


class Batch:
    """The buffers of one call. Every kernel's first argument is the array of `Image`."""

    def __init__(self, stream: Stream, files: Spans, headers: Records, sizes: dict[str, Ints]) -> None:
        self._stream, self._headers = stream, headers
        self._buffers = {field: allocate(stream, size) for field, size in sizes.items()}
        self._valid = stream.zeros(len(self), np.int32)
        images = np.zeros(len(self), _IMAGE)
        as_bytes = np.dtype((np.void, headers.itemsize))  # NumPy copies records field by field
        images["header"].view(as_bytes)[:] = headers.view(as_bytes)
        images["valid"] = address(self._valid) + 4 * np.arange(len(self))
        for field, spans in (self._buffers | {"file": files}).items():
            images[field] = address(spans.buffer) + spans.offsets
        self._images = stream.upload(images)

    def __len__(self) -> int:
        return len(self._headers)

    def launch(self, kernel: Any, blocks: Dimensions, threads: int, *arguments: object) -> None:
        self._stream.launch(kernel, blocks, threads, self._images, *arguments)

    def launch_per_block(self, kernel: Any, *arguments: object) -> None:
        """Give each 8x8 block a thread, in tiles that lie within one of a file's three planes."""
        headers = self._headers
        mcus = column(headers, "mcus_across") * headers["mcus_down"]
        luma = mcus * headers["luma_across"] * headers["luma_down"]
        chroma = mcus * (headers["components"] > 1)
        blocks = np.stack([luma, chroma, chroma], axis=1).ravel()
        tiles = bounds_of(-(-blocks // _BLOCKS_PER_TILE))
        self.launch(kernel, tiles[-1], _BLOCKS_PER_TILE, tiles, len(blocks), *arguments)

    def make_pixels(self) -> None:
        runs = _runs_across(self._headers) * self._headers["height"]
        tiles = bounds_of(-(-runs // _RUNS_PER_TILE))
        self.launch(KERNELS["make_pixels"], tiles[-1], _COLOUR_THREADS, tiles, len(self), _RUNS_PER_TILE)

    def images(self) -> GpuImages:
        headers, pixels = self._headers, self._buffers["pixels"]
        widths, heights = column(headers, "width"), column(headers, "height")
        addresses = address(pixels.buffer) + pixels.offsets
        return GpuImages(addresses, widths, heights, _pitches(headers), pixels.buffer)

    def valid_flags(self) -> NDArray[np.int32]:
        """They arrive with the stream's work."""
        return self._stream.start_download(self._valid).view(np.int32)

    def valid_files(self) -> Mask:
        return self._stream.download(self._valid).astype(np.bool_)
