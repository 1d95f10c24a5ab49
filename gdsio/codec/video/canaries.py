"""Finds blocks that FFmpeg never decoded.

Damage can end an HEVC slice early. FFmpeg reports nothing, and the rest of the frame keeps what its buffer
held: green, an earlier frame, or part of another video. So a canary is written across each buffer before
FFmpeg reuses it, and every decoded frame is searched for one.
"""

import weakref
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from gdsio._util.columns import Array

USUAL_BUFFERS = 8  # that a decoder has in use at once
_BLOCK = 4  # a coded frame's chroma is a whole number of blocks with this side
# Four samples as one word, by whether they have over 8 bits.
_CANARIES = {False: np.uint32(0x05FB02FD), True: np.uint64(0x0005_01FB_0002_01FD)}


class _Token:
    """Rides on a frame, and dies when the decoder no longer refers to that."""


def _canary(frame: Any) -> Any:
    return _CANARIES[frame.format.components[0].bits > 8]


def _words(frame: Any) -> list[Array]:
    """A row of every block, in each chroma plane if there are any."""
    word, planes = _canary(frame).dtype, frame.planes[1:3] or frame.planes
    shape = planes[0].height, -(-planes[0].width // _BLOCK)
    return [np.ndarray(shape, word, each, 0, (each.line_size, word.itemsize))[::-_BLOCK] for each in planes]


def _has_canary(frame: Any) -> bool:
    words, canary = _words(frame), _canary(frame)
    return bool(((words[0] == canary) & (words[-1] == canary)).any())


class Canaries:
    """Decodes with one codec context. It holds each frame until the decoder is done with it."""

    def __init__(self, context: Any) -> None:
        context.copy_opaque = True
        self._context = context
        self._held: list[tuple[weakref.ref[_Token], Any]] = []
        self._marked: set[int] = set()  # the addresses of free buffers that have a canary
        self.saw_canary = self.saw_new_buffer = False

    def prepare(self, frames: Iterable[Any]) -> None:
        """A new buffer has no canary, so have FFmpeg allocate one for each of `frames` first."""
        kept = list(frames)  # since a frame that is kept is not reused
        self._mark_unused()
        self.saw_canary = self.saw_new_buffer = False
        del kept

    def decode(self, packet: Any) -> Iterator[Any]:
        """Each frame is valid until the next call. With no packet it drains the decoder."""
        self._mark_unused()
        if packet is not None:
            packet.opaque = _Token()
        try:
            frames = self._context.decode(packet)
        finally:
            if packet is not None:
                packet.opaque = None
        for frame in frames:
            self._held.append((weakref.ref(frame.opaque or _Token()), frame))
            frame.opaque = None
            if (address := frame.planes[0].buffer_ptr) in self._marked:
                self._marked.remove(address)
                self.saw_canary |= _has_canary(frame)
            else:
                self.saw_new_buffer = True
            yield frame

    def _mark_unused(self) -> None:
        held, self._held = self._held, []
        for token, frame in held:
            if token():
                self._held.append((token, frame))
                continue
            frame.make_writable()  # which copies it, should the decoder need it after all
            for words in _words(frame):
                words[:] = _canary(frame)
            self._marked.add(frame.planes[0].buffer_ptr)
