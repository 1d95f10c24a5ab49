"""Decodes or verifies a batch of JPEGs, with a fixed number of launches and one wait."""

import numpy as np
from numpy.typing import NDArray

from gdsio._util.columns import Ints, Mask, Records, Spans
from gdsio.codec.base import GpuDecoder
from gdsio.codec.resident.decoder.host_headers import read_frame
from gdsio.codec.resident.decoder.image import (
    KERNELS,
    Batch,
    allocated_bytes,
    column,
    pixel_buffers,
    run_header_kernel,
    threads_per_scan,
)
from gdsio.cuda.images import GpuImages
from gdsio.cuda.kernels import Kernels
from gdsio.cuda.stream import Stream

_HEADER_KERNELS = Kernels(__file__, "headers.cu")
_HEADER = _HEADER_KERNELS.struct("Header")
_TABLE_BYTES = KERNELS.struct("HuffmanTable").itemsize
_MOST_COMPONENTS, _SCAN_TAIL = KERNELS.constants("MOST_COMPONENTS", "SCAN_TAIL")
_TABLE_THREADS = 128


class BaselineDecoder(GpuDecoder):
    name, is_async = "resident", True

    @classmethod
    def would_accept(cls, head: bytes, file_size: int) -> bool:
        return read_frame(head, file_size) is not None

    def read_headers(self, stream: Stream, files: Spans) -> Records:
        return read_headers(stream, files)

    def working_bytes(self, headers: Records) -> Ints:
        return working_bytes(headers)

    def decode(
        self, stream: Stream, files: Spans, as_read: Spans, headers: Records
    ) -> tuple[GpuImages, Mask]:
        return decode(stream, files, headers)

    def start(self, stream: Stream, files: Spans, headers: Records) -> tuple[GpuImages, NDArray[np.int32]]:
        batch = _decoding(stream, files, headers)
        return batch.images(), batch.valid_flags()


def read_headers(stream: Stream, files: Spans) -> Records:
    """A `Header` (see header.cuh) for each file in a GPU buffer, whatever the files hold.

    `supported` is 1 only where Pillow and libjpeg are sure to agree with the other fields.
    """
    return run_header_kernel(stream, _HEADER_KERNELS["read_headers"], files, _HEADER)


def working_bytes(headers: Records) -> Ints:
    """The GPU memory that `decode` takes for each file, its image included."""
    return allocated_bytes(*_scan_buffers(headers).values(), *_image_buffers(headers).values())


def verify(stream: Stream, files: Spans, headers: Records) -> Mask:
    """Which files have a scan with exactly the blocks that their header promises, and then an end marker."""
    batch = _BaselineBatch(stream, files, headers, _scan_buffers(headers))
    batch.locate_blocks()
    return batch.valid_files()


def decode(stream: Stream, files: Spans, headers: Records) -> tuple[GpuImages, Mask]:
    """The files as RGB, not yet oriented, and which of them are valid. The others' pixels mean nothing."""
    batch = _decoding(stream, files, headers)
    return batch.images(), batch.valid_files()


def _decoding(stream: Stream, files: Spans, headers: Records) -> Batch:
    batch = _BaselineBatch(stream, files, headers, _image_buffers(headers) | _scan_buffers(headers))
    batch.locate_blocks()
    batch.decode_blocks()
    batch.make_pixels()
    return batch


def _scan_buffers(headers: Records) -> dict[str, Ints]:
    """Sizes in bytes, by the field of `Image` that points to them."""
    return {
        "tables": 2 * _TABLE_BYTES * column(headers, "components"),
        "words": column(headers, "scan_size") + _SCAN_TAIL,
        "interval_bounds": 8 * (column(headers, "intervals") + 1),
    }


def _image_buffers(headers: Records) -> dict[str, Ints]:
    blocks = column(headers, "blocks")
    return pixel_buffers(headers) | {"block_starts": 4 * blocks, "dc_sums": 2 * blocks}


class _BaselineBatch(Batch):
    def __init__(self, stream: Stream, files: Spans, headers: Records, sizes: dict[str, Ints]) -> None:
        super().__init__(stream, files, headers, sizes)
        scan_sizes = column(headers, "scan_size")
        self._longest_first = stream.upload(np.argsort(-scan_sizes))  # or the GPU idles while they finish
        self._threads = threads_per_scan(scan_sizes)

    def locate_blocks(self) -> None:
        self.launch(KERNELS["build_tables"], (len(self), 2 * _MOST_COMPONENTS), _TABLE_THREADS)
        self.launch(KERNELS["unstuff"], len(self), self._threads, self._longest_first)
        self.launch(KERNELS["locate_blocks"], len(self), self._threads, self._longest_first)

    def decode_blocks(self) -> None:
        self.launch(KERNELS["sum_dc"], (len(self), _MOST_COMPONENTS), self._threads, self._longest_first)
        self.launch_per_block(KERNELS["decode_blocks"])
