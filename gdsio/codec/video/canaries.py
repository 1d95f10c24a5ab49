"""Finds blocks that FFmpeg never decoded.

Damage can end an HEVC slice early. FFmpeg reports nothing, and the rest of the frame keeps what its buffer
held: green, an earlier frame, or part of another video. So FFmpeg is handed a buffer with canaries in it for
each frame, and the decoded frame is searched for them.
"""

import weakref
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from gdsio._util.columns import Array

USUAL_BUFFERS = 8  # that a decoder has in use at once
_BLOCK = 4  # a coded frame's chroma is a whole number of blocks with this side
_SAMPLES = ((37, 201, 90, 166), (222, 71, 143, 19))  # neither smooth nor black and white
# Each four as one word, by whether samples have over 8 bits.
_CANARIES = {
    False: np.array(_SAMPLES, "u1").view("u4").ravel(),
    True: np.array(_SAMPLES, "u2").view("u8").ravel(),
}


@dataclass
class _Token:
    """Rides on a frame, and dies when the decoder no longer refers to that."""

    buffer: int | None  # the address that the frame should get


def _places(frame: Any) -> Iterator[tuple[Array, Any]]:
    """Two words of every block, each with its canary: one in each chroma plane, or two in a grey plane."""
    canaries, planes = _CANARIES[frame.format.components[0].bits > 8], frame.planes[1:3] or frame.planes
    height, size = planes[0].height, canaries.itemsize
    shape = height, -(-planes[0].width // _BLOCK)
    words = [np.ndarray(shape, canaries.dtype, each, 0, (each.line_size, size))[::-1] for each in planes]
    pair = words if len(words) == 2 else (words[0][:-1], words[0][1:])
    return zip((each[::_BLOCK] for each in pair), canaries, strict=True)


def _has_canary(frame: Any) -> bool:
    first, second = (words == canary for words, canary in _places(frame))
    return bool((first & second).any())


class Canaries:
    """Decodes with one codec context, and holds on to its buffers.

    FFmpeg takes the buffer that was freed last, so one is freed before each packet. Any other may have been
    overwritten, as by the grey frames that stand in for those before an open GOP.
    """

    def __init__(self, context: Any) -> None:
        context.copy_opaque = True
        self._context, self._is_collecting = context, False
        self._in_use: list[tuple[weakref.ref[_Token], Any]] = []
        self._unused = deque[Any]()
        self.saw_canary = self.ran_out = False

    def collect(self, frames: Iterable[Any]) -> None:
        """Keep the buffer of each of `frames`, which are decoded only to have FFmpeg allocate them."""
        self._is_collecting = True
        deque(frames, 0)
        self._is_collecting = self.ran_out = False

    def decode(self, packet: Any) -> Iterator[Any]:
        """Each frame is valid until the next call. With no packet it drains the decoder."""
        if packet is not None:
            packet.opaque = _Token(None if self._is_collecting else self._free_a_buffer())
        try:
            frames = self._context.decode(packet)
        finally:
            if packet is not None:
                packet.opaque = None
        for frame in frames:
            self._check(frame)
            yield frame

    def _check(self, frame: Any) -> None:
        token, frame.opaque = frame.opaque or _Token(None), None
        self._in_use.append((weakref.ref(token), frame))
        if token.buffer == frame.planes[-1].buffer_ptr:
            self.saw_canary |= _has_canary(frame)
        else:
            self.ran_out = True

    def _free_a_buffer(self) -> int | None:
        self._unused.extend(frame for token, frame in self._in_use if not token())
        self._in_use = [(token, frame) for token, frame in self._in_use if token()]
        if not self._unused:
            return None
        frame = self._unused.popleft()
        frame.make_writable()  # which copies it, should the decoder need it after all
        for words, canary in _places(frame):
            words[:] = canary
        return int(frame.planes[-1].buffer_ptr)
