"""nvImageCodec's decoder and encoders, behind the gate that keeps its wrong pictures out."""

import contextlib
import os
import threading
from collections.abc import Iterator
from typing import Any

import numpy as np

from gdsio.columns import Ints, Mask, Records, Spans
from gdsio.cuda.stream import Stream
from gdsio.errors import GpuMemoryError, MachineError
from gdsio.options import Encoding
from gdsio.transform.pictures import Pictures

MOST_IMAGES = 1024
_DECODER_THREADS = 4
_NARROWEST = 8  # up to 4 pixels, its chroma upsampling is far from libjpeg-turbo's


def load() -> Any:
    """The library, without its own log on stderr: we report every failure ourselves."""
    os.environ.setdefault("PYNVIMGCODEC_VERBOSITY", "0")
    from nvidia import nvimgcodec

    return nvimgcodec


def decodes_correctly(headers: Records) -> Mask:
    """Which of the plain baseline JPEGs it is known to get right."""
    subsampled_grey = (headers["components"] == 1) & (headers["h_sampling"] * headers["v_sampling"] > 1)
    return np.asarray(~subsampled_grey & (np.minimum(headers["width"], headers["height"]) >= _NARROWEST))


@contextlib.contextmanager
def _library_errors() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        cause = " ".join(str(error).split())
        if any(sign in cause.lower() for sign in ("out of memory", "memoryallocation", "cuda_error: '2'")):
            raise GpuMemoryError(f"the GPU is out of memory: {cause}") from error
        raise MachineError(f"nvImageCodec failed: {cause}") from error


class Decoder:
    """Used by one thread at a time. `kinds` are the back ends to try, in order."""

    def __init__(self, device: int, cores: int, kinds: tuple[str, ...] | None = None) -> None:
        library = self._library = load()
        # With a load hint, a file's decoder, and so its pixels, would depend on its place in the batch.
        backends = [
            library.Backend(getattr(library.BackendKind, kind), 1.0, library.LoadHintPolicy.IGNORE)
            for kind in kinds or ("HW_GPU_ONLY", "GPU_ONLY", "HYBRID_CPU_GPU")
        ]
        options = f":fancy_upsampling=1 :preallocate_batch_size={MOST_IMAGES}"
        with _library_errors():
            self._decoder = library.Decoder(device, min(cores, _DECODER_THREADS), backends, options)
        self._params = library.DecodeParams(apply_exif_orientation=False)

    def decode(self, stream: Stream, files: Spans, headers: Records, wanted: Mask) -> tuple[Pictures, Mask]:
        """The `wanted` pictures as stored, and which of them were decoded. `files` are in host memory."""
        with _library_errors():
            sources = list(map(self._library.CodeStream, files[wanted].views()))
            images = sources and self._decoder.decode(sources, params=self._params, cuda_stream=stream.handle)
        stream.synchronize()
        layouts = np.zeros((len(files), 5), np.int64)
        layouts[wanted] = np.reshape(list(map(_layout, images)), (-1, 5))
        addresses, heights, widths, channels, pitches = layouts.T
        decoded = (widths == headers["width"]) & (heights == headers["height"]) & (channels == 3)
        return Pictures(addresses, widths, heights, pitches, images), decoded


def _layout(image: Any) -> tuple[int, ...]:
    if image is None:
        return 0, 0, 0, 0, 0
    interface = image.__cuda_array_interface__
    height, width, channels = interface["shape"]
    return interface["data"][0], height, width, channels, (interface["strides"] or (width * channels,))[0]


class Encoder:
    """JPEG on the GPU, or any format on its CPU threads. Callers take turns."""

    def __init__(self, encoding: Encoding, device: int | None, threads: int) -> None:
        library = self._library = load()
        self.on_gpu = device is not None
        kinds = ("GPU_ONLY", "HYBRID_CPU_GPU") if self.on_gpu else ("CPU_ONLY",)
        backends = [library.Backend(getattr(library.BackendKind, kind)) for kind in kinds]
        with _library_errors():
            where = library.NVIMGCODEC_DEVICE_CPU_ONLY if device is None else device
            self._encoder = library.Encoder(where, threads, backends)
        self._format = encoding.format
        self._params = library.EncodeParams()
        if encoding.format != "png":
            self._params.quality_type = library.QualityType.QUALITY
            self._params.quality_value = encoding.quality
        if encoding.format == "jpeg":
            self._params.chroma_subsampling = getattr(
                library.ChromaSubsampling, f"CSS_{encoding.subsampling}"
            )
        self._turn = threading.Lock()

    def encode(self, pixels: Spans, widths: Ints, heights: Ints, stream: int = 0) -> Spans:
        """Files in host memory, from packed RGB that lies where this encoder runs."""
        shapes = zip(pixels.views(), heights.tolist(), widths.tolist(), strict=True)
        arrays = [view.reshape(height, width, 3) for view, height, width in shapes]
        with _library_errors():
            images = self._library.as_images(arrays, stream)
            with self._turn:
                files = self._encoder.encode(images, self._format, params=self._params, cuda_stream=stream)
        if len(files) != len(arrays) or any(file is None for file in files):
            if self.on_gpu:
                raise GpuMemoryError(
                    "nvImageCodec's GPU encoder failed, likely for memory; try --encode-on cpu"
                )
            raise MachineError(f"nvImageCodec could not encode {self._format}; run gdsio doctor")
        return Spans.of([memoryview(file).cast("B") for file in files])
