"""Checks VP9's headers and tiles. NVDEC reports no damage in them, and scales a frame of another size."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from gdsio.codec.video.bits import Bits
from gdsio.codec.video.demuxing import Video
from gdsio.codec.video.index import Run
from gdsio.codec.video.nvdec.declined import CHANGES, DAMAGE, NO_KEYFRAME, RARE, require

_MARKER, _SYNC_CODE = 2, 0x498342
_HEADER_BYTES = 96  # the most that an uncompressed header takes
_SEGMENT_FEATURE_BITS = (9, 7, 2, 0)


class _Format(NamedTuple):
    profile: int
    colours: int  # with the depth
    size: int  # the width and the height, each less 1, in 16 bits


def packets_of(video: Video, runs: Sequence[Run]) -> Iterator[bytes]:
    known: _Format | None = None
    for run in runs:
        for number in run.packets:
            packet, starts_run = bytes(video.packets[number]), number == run.packets[0]
            for frame in _frames(memoryview(packet)):
                known, starts_run = _read_frame(frame, known, starts_run), False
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


def _read_frame(frame: memoryview, known: _Format | None, starts_run: bool) -> _Format:
    """The format of the video, which is `known` after its first frame."""
    bits = Bits(head := frame[:_HEADER_BYTES])
    require(bits.read(2) == _MARKER, DAMAGE)
    profile = bits.read(1) | bits.read(1) << 1
    require(profile in (0, 2), RARE)
    shows_earlier, is_inter, is_shown, is_resilient = (bits.read(1) for _ in range(4))
    if shows_earlier or is_inter:
        require(not starts_run, NO_KEYFRAME)
        assert known
        if shows_earlier:
            return known
        require(is_shown or not bits.read(1), RARE)  # an intra-only frame
        bits.read((0 if is_resilient else 2) + 8 + 3 * 4)  # what it resets, replaces and refers to
        size = known.size if any(bits.read(1) for _ in range(3)) else bits.read(32)
        format = _Format(profile, known.colours, size)
    else:
        require(bits.read(24) == _SYNC_CODE, DAMAGE)
        format = _Format(profile, bits.read(5 if profile else 4), bits.read(32))
    require(known in (None, format), CHANGES)
    _skip_to_tiles(bits, is_inter, is_resilient)
    tiles, compressed_bytes = _tile_count(bits, (format.size >> 16) + 1), bits.read(16)
    _check_parts(frame[len(head) - bits.left // 8 :], compressed_bytes, tiles)
    return format


def _skip_to_tiles(bits: Bits, is_inter: int, is_resilient: int) -> None:
    def optional(*sizes: int) -> None:
        for size in sizes:
            bits.read(size * bits.read(1))

    optional(32)  # the size to show it at
    if is_inter and not bits.read(2) & 1:  # the precision of motion, and whether blocks choose their filter
        bits.read(2)
    bits.read((0 if is_resilient else 2) + 2 + 9)  # probability contexts, and the loop filter
    if bits.read(1) and bits.read(1):
        optional(*6 * [7])
    bits.read(8)  # quantisation
    optional(5, 5, 5)
    if not bits.read(1):  # segments
        return
    if bits.read(1):
        optional(*7 * [8])
        optional(*3 * bits.read(1) * [8])
    if bits.read(1):
        bits.read(1)
        optional(*8 * _SEGMENT_FEATURE_BITS)


def _tile_count(bits: Bits, width: int) -> int:
    """Of a frame up to 4096 wide, which may be one tile. No tile is under 4 blocks of 64."""
    blocks, columns = -(-width // 64), 1
    while blocks >= 8 * columns and bits.read(1):
        columns *= 2
    return columns << (1 + bits.read(1) if bits.read(1) else 0)


def _check_parts(data: memoryview, compressed_bytes: int, tiles: int) -> None:
    """The compressed header and each tile lie within the frame, and begin with a marker bit of 0."""
    start, size = 0, compressed_bytes
    for left in range(tiles, -1, -1):
        require(0 < size <= len(data) - start and data[start] < 128, DAMAGE)
        start += size
        if left > 1:
            start, size = start + 4, int.from_bytes(data[start : start + 4])
        else:
            size = len(data) - start
