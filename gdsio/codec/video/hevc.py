"""HEVC's NAL units."""

from collections.abc import Sequence

from gdsio.codec.video.bitstream import NalUnits

_UNREFERENCED, _RASL, _LAST_SLICE = (0, 2, 4, 6, 8), (8, 9), 31
_PARAMETER_SETS = (32, 33, 34)
_ASIDE = (35, 38, 39, 40, 62)  # delimiters, filler, SEI and Dolby Vision's metadata
_HOLE = bytes(32)  # a slice never holds three zero bytes in a row, but a few may pad it


class Hevc(NalUnits):
    may_skip_blocks = True
    _length_at = 21

    def __init__(self, extradata: bytes) -> None:
        super().__init__(extradata)
        self._layers = extradata[21] >> 3 & 7 if self.length_size else 0

    def is_disposable(self, packet: memoryview) -> bool:
        """A higher temporal layer may still refer to a frame that its own layer does not."""
        units = [unit for unit in self.units(packet) if unit[0] >> 1 not in _ASIDE]
        return bool(units) and all(u[0] >> 1 in _UNREFERENCED and u[1] & 7 == self._layers for u in units)

    def needs_earlier(self, packet: memoryview, keyframe: memoryview) -> bool:
        return not self.length_size or any(unit[0] >> 1 in _RASL for unit in self.units(packet))

    def fault(self, packets: Sequence[memoryview]) -> str | None:
        """FFmpeg decodes zeros, which an unfinished download leaves, as if they were a picture."""
        units = (unit for packet in packets for unit in self.units(packet) if unit[0] >> 1 <= _LAST_SLICE)
        return "part of a frame is filled with zeros" if any(_HOLE in bytes(unit) for unit in units) else None

    def is_parameter_set(self, unit: memoryview) -> bool:
        return unit[0] >> 1 in _PARAMETER_SETS
