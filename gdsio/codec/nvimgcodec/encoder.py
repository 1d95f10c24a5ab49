"""nvImageCodec's GPU and CPU encoders.

They go through its Python module. In the C interface, each encoding thread would call back into Python for
its output buffer, and wait for the GIL.
"""

import contextlib
import threading
from collections.abc import Iterator

import numpy as np

from gdsio._util.columns import Bytes, Ints, Spans, bounds_of, join_into, round_up, split_evenly
from gdsio._util.threads import waiting
from gdsio.codec.base import GpuEncoder
from gdsio.codec.nvimgcodec import library
from gdsio.cuda.buffers import pin
from gdsio.cuda.stream import Stream
from gdsio.errors import GpuMemoryError, MachineError
from gdsio.options import Encoding

CORES_FOR_DECODING = 3
_GPU_THREADS = 4
_IMAGES_PER_THREAD = 2  # in one call at least, or large images would leave threads idle
_SMALL_BYTES = 8 << 20  # a job that needs less is spared the time of pinning a whole batch


@contextlib.contextmanager
def _library_errors() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        cause = " ".join(str(error).split())
        if any(sign in cause.lower() for sign in ("out of memory", "memoryallocation")):
            raise GpuMemoryError(f"the GPU is out of memory: {cause}") from error
        raise MachineError(f"nvImageCodec failed: {cause}") from error


class Encoder:
    """JPEG on the GPU, or any format on its CPU threads. One call runs at a time."""

    def __init__(self, encoding: Encoding, device: int | None, threads: int) -> None:
        codecs = self._library = library.python_module()
        self.on_gpu = device is not None
        kinds = ("GPU_ONLY", "HYBRID_CPU_GPU") if self.on_gpu else ("CPU_ONLY",)
        backends = [codecs.Backend(getattr(codecs.BackendKind, kind)) for kind in kinds]
        with _library_errors():
            where = codecs.NVIMGCODEC_DEVICE_CPU_ONLY if device is None else device
            self._encoder = codecs.Encoder(where, threads, backends)
        self._format = encoding.format
        self._params = codecs.EncodeParams()
        if encoding.format != "png":
            self._params.quality_type = codecs.QualityType.QUALITY
            self._params.quality_value = encoding.quality
        if encoding.format == "jpeg":
            self._params.chroma_subsampling = getattr(codecs.ChromaSubsampling, f"CSS_{encoding.subsampling}")
        self._lock = threading.Lock()

    def encode(self, pixels: Spans, widths: Ints, heights: Ints, stream: int = 0) -> list[memoryview]:
        """Files in host memory, from packed RGB that lies where this encoder runs."""
        shapes = zip(pixels.views(), heights.tolist(), widths.tolist(), strict=True)
        arrays = [view.reshape(height, width, 3) for view, height, width in shapes]
        with _library_errors():
            images = self._library.as_images(arrays, stream)
            with waiting(), self._lock:
                files = self._encoder.encode(images, self._format, params=self._params, cuda_stream=stream)
        if len(files) != len(arrays) or any(file is None for file in files):
            if self.on_gpu:  # it gives no cause, and lack of memory is the one that a smaller batch cures
                raise GpuMemoryError("nvImageCodec's GPU encoder failed; try --encode-on cpu")
            raise MachineError(f"nvImageCodec could not encode {self._format}; run gdsio doctor")
        return [memoryview(file).cast("B") for file in files]


class DeviceEncoder(GpuEncoder):
    """The library's GPU encoder. Its files arrive on the host, in a pinned buffer that each stream keeps."""

    _on_gpu = True

    def __init__(self, cores: int, batch_bytes: int) -> None:
        on_cpu = max(cores - CORES_FOR_DECODING, cores // 2, 1)
        self._threads, self._batch_bytes = min(cores, _GPU_THREADS) if self._on_gpu else on_cpu, batch_bytes
        self._encoders: dict[Encoding, Encoder] = {}
        self._buffers: dict[Stream, Bytes] = {}
        self._lock = threading.Lock()

    def working_bytes(self, sizes: Ints, encoding: Encoding) -> Ints:
        return np.asarray(6 * sizes.prod(axis=1))  # none on the GPU, but this bounds their copy on the host

    def encode(self, stream: Stream, pixels: Spans, sizes: Ints, encoding: Encoding) -> Spans:
        if encoding not in self._encoders:
            device = stream.device if self._on_gpu else None
            with waiting(), self._lock:
                if encoding not in self._encoders:
                    self._encoders[encoding] = Encoder(encoding, device, self._threads)
        files = self._encode(self._encoders[encoding], stream, pixels, sizes)
        bounds = bounds_of(np.fromiter(map(len, files), np.int64))
        return Spans(join_into(self._buffer(stream, int(bounds[-1])), files), bounds[:-1], np.diff(bounds))

    def _encode(self, encoder: Encoder, stream: Stream, pixels: Spans, sizes: Ints) -> list[memoryview]:
        return encoder.encode(pixels, sizes[:, 0], sizes[:, 1], stream.handle)

    def _buffer(self, stream: Stream, nbytes: int) -> Bytes:
        """Not from a pool, which would gather blocks of every size that a long job meets."""
        stream.synchronize()  # the last files may still be uploading from it
        if len(self._buffers.get(stream, b"")) < nbytes:
            step = _SMALL_BYTES if nbytes <= _SMALL_BYTES else self._batch_bytes
            self._buffers.pop(stream, None)
            with waiting():
                self._buffers[stream] = pin(round_up(nbytes, step))
        return self._buffers[stream][:nbytes]

    def close(self) -> None:
        self._encoders.clear()
        self._buffers.clear()


class HostEncoder(DeviceEncoder):
    """The library's CPU encoders, fed through the same buffer a part at a time."""

    _on_gpu = False

    def _encode(self, encoder: Encoder, stream: Stream, pixels: Spans, sizes: Ints) -> list[memoryview]:
        strides, files = np.diff(pixels.offsets, append=pixels.buffer.nbytes), []
        budget = max(self._batch_bytes, _IMAGES_PER_THREAD * self._threads * int(strides.mean()))
        for part in split_evenly(strides, budget):
            own = pixels[part]
            start, stop = int(own.offsets[0]), int(own.offsets[-1] + own.sizes[-1])
            host = stream.download(own.buffer[start:stop], into=self._buffer(stream, stop - start))
            files += encoder.encode(Spans(host, own.offsets - start, own.sizes), *sizes[part].T)
        return files
