"""Checks that AV1 packets keep one size and format. NVDEC would silently scale a frame of another size."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from gdsio.codec.video.bits import Bits
from gdsio.codec.video.demuxing import Video
from gdsio.codec.video.index import Run
from gdsio.codec.video.nvdec.declined import CHANGES, DAMAGE, NO_KEYFRAME, RARE, require

_SEQUENCE_HEADER, _FRAME_HEADERS = 1, (3, 6)
_KEY_FRAME, _SWITCH_FRAME = 0, 3
_PER_FRAME = 2  # of a tool that the sequence neither turns on nor off
_HEADER_BYTES = 64


class _Sequence(NamedTuple):
    header: bytes
    screen_tools: int
    integer_motion: int
    frame_id_bits: int


def packets_of(video: Video, runs: Sequence[Run]) -> Iterator[bytes]:
    sequence: _Sequence | None = None
    for run in runs:
        for number in run.packets:
            packet, has_sequence, keyframes = bytes(video.packets[number]), False, []
            for kind, payload in _units(memoryview(packet)):
                if kind == _SEQUENCE_HEADER:
                    sequence, has_sequence = sequence or _sequence(payload), True
                    require(payload == sequence.header, CHANGES)
                elif kind in _FRAME_HEADERS and sequence:
                    keyframes.append(_is_keyframe(payload, sequence))
            require(number != run.packets[0] or (has_sequence and keyframes[:1] == [True]), NO_KEYFRAME)
            require(keyframes, DAMAGE)
            yield packet


def _units(packet: memoryview) -> Iterator[tuple[int, memoryview]]:
    """Each OBU's type and payload."""
    at = 0
    while at < len(packet):
        header, size = packet[at], 0
        require(header & 0x83 == 0x02, DAMAGE)  # it has a size, and no reserved bit
        at += 2 if header & 4 else 1
        for shift in range(0, 56, 7):
            size, at = size | (packet[at] & 127) << shift, at + 1
            if packet[at - 1] < 128:
                break
        require(at + size <= len(packet), DAMAGE)
        yield header >> 3 & 15, packet[at : (at := at + size)]


def _sequence(header: memoryview) -> _Sequence:
    bits = Bits(header[:_HEADER_BYTES])
    require(not bits.read(5), RARE)  # another profile than Main, or a still picture
    if bits.read(1):  # timing
        bits.read(64)
        if bits.read(1):
            bits.golomb()
        require(not bits.read(1), RARE)  # a decoder model, which adds to each frame's header
    has_delay = bits.read(1)
    require(not bits.read(5 + 12), RARE)  # layers
    if bits.read(5) > 7:  # the level, and then its tier
        bits.read(1)
    if has_delay and bits.read(1):
        bits.read(4)
    bits.read(bits.read(4) + bits.read(4) + 2)  # the size
    frame_id_bits = bits.read(4) + bits.read(3) + 3 if bits.read(1) else 0
    bits.read(7)
    if bits.read(1):  # order hints, and two tools that need them
        bits.read(2)
    screen_tools = _PER_FRAME if bits.read(1) else bits.read(1)
    integer_motion = _PER_FRAME if not screen_tools or bits.read(1) else bits.read(1)
    return _Sequence(bytes(header), screen_tools, integer_motion, frame_id_bits)


def _is_keyframe(header: memoryview, sequence: _Sequence) -> bool:
    """Declines a frame that has a size of its own."""
    bits = Bits(header[:_HEADER_BYTES])
    if bits.read(1):  # it shows an earlier frame
        return False
    kind, is_shown = bits.read(2), bits.read(1)
    require(kind != _SWITCH_FRAME, RARE)
    is_keyframe = kind == _KEY_FRAME and bool(is_shown)
    bits.read((not is_shown) + (not is_keyframe) + 1)  # showable, error resilient, and no CDF update
    has_screen_tools = bits.read(1) if sequence.screen_tools == _PER_FRAME else sequence.screen_tools
    bits.read(bool(has_screen_tools and sequence.integer_motion == _PER_FRAME) + sequence.frame_id_bits)
    require(not bits.read(1), CHANGES)
    return is_keyframe
