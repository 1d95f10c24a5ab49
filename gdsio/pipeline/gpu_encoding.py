"""The encoder that was chosen for a GPU pipeline, behind one call."""

import threading

import numpy as np

from gdsio.codec import nvimgcodec
from gdsio.codec.resident import encoder as resident
from gdsio.columns import Ints, Records, Spans, bounds_of
from gdsio.cuda.stream import Stream
from gdsio.options import Encoding
from gdsio.pipeline.batches import join_into
from gdsio.pipeline.choice import CORES_FOR_DECODING, Choice
from gdsio.transform.pictures import Pictures

_GPU_ENCODER_THREADS = 4


class GpuEncoding:
    """One per engine, used by all its lanes."""

    def __init__(self, choice: Choice) -> None:
        self._choice = choice
        self._library: dict[Encoding, nvimgcodec.Encoder] = {}
        self._lock = threading.Lock()

    def encode(self, stream: Stream, pixels: Spans, sizes: Ints, encoding: Encoding) -> Spans:
        if self._choice.encoder == "resident":
            return resident.encode(stream, Pictures.within(pixels, *sizes.T), encoding)
        encoder = self._library_encoder(encoding, stream.device)
        if not encoder.on_gpu:
            pixels = Spans(stream.download(pixels.buffer), pixels.offsets, pixels.sizes)
        files = encoder.encode(pixels, sizes[:, 0], sizes[:, 1], stream.handle if encoder.on_gpu else 0)
        bounds = bounds_of(np.fromiter(map(len, files), np.int64))
        return Spans(join_into(stream.pinned.take(int(bounds[-1])), files), bounds[:-1], np.diff(bounds))

    def _library_encoder(self, encoding: Encoding, device: int) -> nvimgcodec.Encoder:
        cores, on_gpu = self._choice.cores, self._choice.encoder == "nvimgcodec-gpu"
        threads = (
            min(cores, _GPU_ENCODER_THREADS) if on_gpu else max(cores - CORES_FOR_DECODING, cores // 2, 1)
        )
        with self._lock:
            if encoding not in self._library:
                self._library[encoding] = nvimgcodec.Encoder(encoding, device if on_gpu else None, threads)
            return self._library[encoding]

    def working_bytes(self, geometry: Records, encoding: Encoding) -> Ints:
        """The memory that encoding takes beside the pixels."""
        if self._choice.encoder == "resident":
            return resident.working_bytes(geometry["frame"][:, 0], geometry["frame"][:, 1], encoding)
        return np.asarray(6 * geometry["frame"].prod(axis=1))  # none, but this bounds their copy on the host

    def close(self) -> None:
        self._library.clear()
