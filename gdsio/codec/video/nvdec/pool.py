"""Reused decoders. Making one takes longer than decoding a short clip."""

import contextlib
import math
import operator
import threading
import time
from collections.abc import Iterator

from gdsio.codec.video.nvdec.declined import NO_MEMORY, STOPPED, Concealed, Declined, require
from gdsio.codec.video.nvdec.decoder import Decoder, Stalled
from gdsio.codec.video.nvdec.job import Job
from gdsio.codec.video.nvdec.library import Format
from gdsio.codec.video.nvdec.session import GROUP_BYTES
from gdsio.cuda.gpu import Gpu

_SQUARES = (640, 1280, 1920)  # so that one decoder serves many sizes, upright or not
_MOST_BYTES, _SHARE_OF_FREE_MEMORY = 3 << 30, 1 / 8
_LARGEST_BLOCK = 64  # to which a coded size is rounded up
_SECONDS_TO_END = 10.0
_SURFACES, _FIXED_BYTES = 24, 32 << 20


def _most_size(size: tuple[int, int]) -> tuple[int, int]:
    return next(((side, side) for side in _SQUARES if max(size) <= side), size)


def _estimated_bytes(format: Format, most_size: tuple[int, int]) -> int:
    surface = math.prod(most_size) * 3 // 2 << (format.bits > 8)
    return _FIXED_BYTES + GROUP_BYTES + _SURFACES * surface


class DecoderPool:
    """Keeps to a share of the GPU's memory, by closing the decoders that have been idle longest."""

    def __init__(self, gpu: Gpu) -> None:
        self._gpu, self._most_bytes = gpu, min(_MOST_BYTES, gpu.free_bytes * _SHARE_OF_FREE_MEMORY)
        self._all: set[Decoder] = set()
        self._idle: dict[Decoder, tuple[int, int]] = {}  # with the size of its last clip; the latest last
        self._changed = threading.Condition()
        self._refusal: str | None = None  # once set, every clip is declined with it

    @contextlib.contextmanager
    def lend(self, job: Job) -> Iterator[Decoder]:
        """Raises Declined. A decoder that failed is closed, since bad headers can spoil it for good."""
        decoder = self._take(job)
        try:
            yield decoder
        except Concealed:
            self._give_back(decoder, job)
            raise
        except BaseException as error:
            _close([decoder])
            with self._changed:
                self._refusal = self._refusal or (str(error) if isinstance(error, Stalled) else None)
                self._all.discard(decoder)
                self._changed.notify_all()
            raise
        self._give_back(decoder, job)

    def _give_back(self, decoder: Decoder, job: Job) -> None:
        with self._changed:
            self._idle[decoder] = job.size
            self._changed.notify_all()

    def _take(self, job: Job) -> Decoder:
        most_size = _most_size(job.size)
        needed = _estimated_bytes(job.format, most_size)
        require(needed <= self._most_bytes, NO_MEMORY)
        with self._changed:
            while not self._refusal:
                if fitting := [each for each, size in self._idle.items() if _fits(each, size, job)]:
                    best = min(fitting, key=lambda each: (self._idle[each] != job.size, each.most_size))
                    del self._idle[best]
                    return best
                held = {each: _estimated_bytes(each.format, each.most_size) for each in self._all}
                if (excess := sum(held.values()) + needed - self._most_bytes) <= 0:
                    self._all.add(new := Decoder(self._gpu.index, self._gpu.pinned, job.format, most_size))
                    self._drop_one([each for each in self._idle if _can_replace(new, each)])
                    return new
                if excess > sum(held[each] for each in self._idle):
                    self._changed.wait()
                    continue
                self._drop_one(list(self._idle))
            raise Declined(self._refusal)

    def _drop_one(self, idle: list[Decoder]) -> None:
        for oldest in idle[:1]:
            del self._idle[oldest]
            self._all.remove(oldest)
            _close([oldest])

    def close(self) -> None:
        """Clips under way are declined."""
        with self._changed:
            self._refusal, decoders = STOPPED, list(self._all)
            self._changed.notify_all()
        _close(decoders)


def _close(decoders: list[Decoder]) -> None:
    deadline = time.monotonic() + _SECONDS_TO_END
    for decoder in decoders:
        decoder.stop()
    for decoder in decoders:
        decoder.close(deadline)


def _can_replace(new: Decoder, old: Decoder) -> bool:
    """Or a long run of mixed sizes would slowly gather a decoder of each size for each thread."""
    is_smaller = old.most_size != new.most_size and all(map(operator.le, old.most_size, new.most_size))
    return is_smaller and old.format == new.format


def _fits(decoder: Decoder, last_size: tuple[int, int], job: Job) -> bool:
    """The library keeps its output surface unless the coded size changes, and would cut a larger frame."""
    blocks, last_blocks = ([-(-side // _LARGEST_BLOCK) for side in size] for size in (job.size, last_size))
    if job.size != last_size and blocks == last_blocks:
        return False
    (width, height), (most_width, most_height) = job.size, decoder.most_size
    return decoder.format == job.format and width <= most_width and height <= most_height
