"""nvImageCodec's GPU and CPU encoders."""

import threading

import numpy as np

from gdsio._util.columns import Bytes, Ints, Spans, bounds_of, join_into, round_up, split_evenly
from gdsio._util.threads import Closing, waiting
from gdsio.codec.base import GpuEncoder
from gdsio.codec.nvimgcodec import c_api
from gdsio.cuda.buffers import pin
from gdsio.cuda.images import GpuImages
from gdsio.cuda.stream import Stream, address
from gdsio.errors import GpuMemoryError, MachineError
from gdsio.options import Encoding

CORES_FOR_DECODING = 3
_GPU_THREADS = 4
_IMAGES_PER_THREAD = 2  # in one call at least, or large images would leave threads idle
_SMALL_BYTES = 8 << 20  # a job that needs less is spared the time of pinning a whole batch


class Encoder(Closing):
    """JPEG on the GPU, or any format on its CPU threads. One call runs at a time."""

    def __init__(self, encoding: Encoding, device: int | None, threads: int) -> None:
        self.on_gpu, self._encoding = device is not None, encoding
        kinds = (c_api.GPU_ONLY, c_api.HYBRID_CPU_GPU) if self.on_gpu else (c_api.CPU_ONLY,)
        self._encoder = c_api.BatchEncoder(device, threads, kinds)
        if not self._encoder.exists:
            raise MachineError(f"nvImageCodec has no encoder for {encoding.format}; run gdsio doctor")

    def encode(self, pixels: Spans, widths: Ints, heights: Ints, stream: int = 0) -> list[memoryview]:
        """Files in host memory, from packed RGB that lies where this encoder runs."""
        start = pixels.buffer.ctypes.data if pixels.on_host else address(pixels.buffer)
        images = GpuImages(start + pixels.offsets, widths, heights, 3 * widths, pixels.buffer)
        files = self._encoder.encode(images, self._encoding, stream)
        if files is None:
            if self.on_gpu:  # it gives no cause, and lack of memory is the one that a smaller batch cures
                raise GpuMemoryError("nvImageCodec's GPU encoder failed; try --encode-on cpu")
            raise MachineError(f"nvImageCodec could not encode {self._encoding.format}; run gdsio doctor")
        return files

    def close(self) -> None:
        self._encoder.close()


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
        while self._encoders:
            self._encoders.popitem()[1].close()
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
