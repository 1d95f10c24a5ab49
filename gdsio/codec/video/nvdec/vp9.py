"""Checks that VP9 packets keep one size and format. NVDEC would silently scale a frame of another size."""

from collections.abc import Iterator, Sequence

from gdsio.codec.video.bits import Bits
from gdsio.codec.video.demuxing import Video
from gdsio.codec.video.index import Run
from gdsio.codec.video.nvdec.declined import CHANGES, DAMAGE, NO_KEYFRAME, RARE, require

_MARKER, _SYNC_CODE = 2, 0x498342
_HEADER_BYTES = 16  # up to a frame's size

_Format = tuple[int, int, int]  # the profile, the depth and colours, and the size


def packets_of(video: Video, runs: Sequence[Run]) -> Iterator[bytes]:
    known: _Format | None = None
    for run in runs:
        for number in run.packets:
            packet = bytes(video.packets[number])
            formats = [_format(frame, known) for frame in _frames(memoryview(packet))]
            require(formats[0] or number != run.packets[0], NO_KEYFRAME)
            known = known or formats[0]
            require(all(each in (None, known) for each in formats), CHANGES)
            yield packet


def _frames(packet: memoryview) -> Iterator[memoryview]:
    """A superframe ends with a list of the sizes of its frames."""
    width, count = (packet[-1] >> 3 & 3) + 1, (packet[-1] & 7) + 1
    index = len(packet) - 2 - width * count
    if packet[-1] >> 5 != 6 or index < 0 or packet[index] != packet[-1]:
        yield packet
        return
    at = 0
    for place in range(index + 1, len(packet) - 1, width):
        start, at = at, at + int.from_bytes(packet[place : place + width], "little")
        require(at <= index, DAMAGE)
        yield packet[start:at]


def _format(frame: memoryview, known: _Format | None) -> _Format | None:
    """A keyframe's, or None for any other frame."""
    bits = Bits(frame[:_HEADER_BYTES])
    require(bits.read(2) == _MARKER, DAMAGE)
    profile = bits.read(1) | bits.read(1) << 1
    require(profile in (0, 2), RARE)
    if bits.read(1):  # it shows an earlier frame
        return None
    is_inter, is_shown, is_resilient = bits.read(1), bits.read(1), bits.read(1)
    if not is_inter:
        require(bits.read(24) == _SYNC_CODE, DAMAGE)
        return profile, bits.read(5 if profile else 4), bits.read(32)
    require(is_shown or not bits.read(1), RARE)  # an intra-only frame
    bits.read((0 if is_resilient else 2) + 8 + 3 * 4)  # what it resets, replaces and refers to
    if not any(bits.read(1) for _ in range(3)):  # no reference gives its size
        require(not known or bits.read(32) == known[2], CHANGES)
    return None
