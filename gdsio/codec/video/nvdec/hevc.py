"""HEVC's headers, as far as the order of frames and the frames that each refers to."""

from collections.abc import Iterator, Sequence

from gdsio.codec.video.bits import Bits
from gdsio.codec.video.nvdec.declined import CHECKSUMS, CUT, DAMAGE, NO_KEYFRAME, RARE, require
from gdsio.codec.video.nvdec.syntax import Order, Syntax, sized_units, unwrapped

_PPS, _IDR, _CRA, _INTRA = 34, (19, 20), 21, 2
_KEYFRAMES, _RASL = range(16, 22), (8, 9)
_COUNTED_FROM = (1, 3, 5, *_KEYFRAMES)  # those of the lowest layer, by later frames' order counts
_SUFFIX_SEI, _MD5 = 40, bytes([132, 49, 0])  # the message's type, its size, and the kind of hash
_MOST_SETS, _MOST_REFERENCES = 64, 16

_References = dict[int, bool]  # the distances to the frames that are kept, and whether this frame uses each


class HevcSyntax(Syntax):
    SLICES, SPS, ENDS = range(32), 33, (36, 37)

    def __init__(self) -> None:
        self._order_bits = self._restarts = self._previous = 0
        self._sets: list[_References] = []
        self._extra_bits: dict[int, int] = {}  # in a slice's header, by PPS
        self._kept: set[int] = set()

    def kind(self, unit: memoryview) -> int:
        require(not (unit[0] & 1 or unit[1] >> 3), RARE)  # further layers, as in stereo
        kind = unit[0] >> 1
        require(kind != _SUFFIX_SEI or unit[2:5] != _MD5, CHECKSUMS)
        return kind

    def record_units(self, record: memoryview) -> Iterator[memoryview]:
        at = 23
        for _ in range(record[22]):
            units, at = sized_units(record, at + 3, int.from_bytes(record[at + 1 : at + 3]))
            yield from units

    def read_parameters(self, unit: memoryview) -> None:
        bits = Bits.of_unit(unit[2:4096])
        if self.kind(unit) == self.SPS:
            self._read_sps(bits)
        elif self.kind(unit) == _PPS:
            number, _, _, may_hide_frames = bits.golomb(), bits.golomb(), bits.read(1), bits.read(1)
            require(not may_hide_frames, RARE)
            self._extra_bits[number] = bits.read(3)

    def _read_sps(self, bits: Bits) -> None:
        _, higher_layers, _, profile, _ = map(bits.read, (4, 3, 4, 5, 88))
        require(profile in (1, 2), RARE)  # Main and Main 10
        layers = [bits.read(2) for _ in range(8 if higher_layers else 0)]
        bits.read(sum(88 * (has >> 1) + 8 * (has & 1) for has in layers[:higher_layers]))
        _skip(bits, 4)  # its number, the chroma format and the size
        if bits.read(1):
            left, _, top, _ = (bits.golomb() for _ in range(4))
            require(not (left or top), RARE)  # FFmpeg rounds such a crop
        _skip(bits, 2)  # depths
        self._order_bits = bits.golomb() + 4
        _skip(bits, 3 * (1 + higher_layers * bits.read(1)) + 6)  # buffering, and the sizes of blocks
        if bits.read(1) and bits.read(1):
            _skip_scaling_lists(bits)
        if bits.read(3) & 1:  # PCM
            bits.read(8)
            _skip(bits, 2)
            bits.read(1)
        require((count := bits.golomb()) <= _MOST_SETS and self._order_bits <= 16, DAMAGE)
        for _ in range(count):
            self._sets.append(self._references(bits, in_slice=False))

    def read_frame(self, slices: Sequence[memoryview], *, starts_run: bool) -> Order:
        kind, bits = self.kind(slices[0]), Bits.of_unit(slices[0][2:128])
        require(not starts_run or kind in _KEYFRAMES, NO_KEYFRAME)
        is_first, _, parameters = bits.read(1), bits.read(kind in _KEYFRAMES), bits.golomb()
        require(is_first and self._order_bits and parameters in self._extra_bits, DAMAGE)
        _, slice_type = bits.read(self._extra_bits[parameters]), bits.golomb()
        low = 0 if kind in _IDR else bits.read(self._order_bits)
        if starts_run or (kind in _KEYFRAMES and kind != _CRA):
            self._restarts, self._previous, self._kept = self._restarts + 1, low, set()
        count = unwrapped(low, self._order_bits, self._previous)
        if self._kept:
            references = self._references_of_slice(bits)
            needed = {count + distance for distance, is_used in references.items() if is_used}
            require(needed <= self._kept, CUT if kind in _RASL else DAMAGE)
            require(needed or slice_type == _INTRA, DAMAGE)
            self._kept &= {count + distance for distance in references}
        self._kept.add(count)
        if kind in _COUNTED_FROM and slices[0][1] == 1:
            self._previous = count
        return self._restarts, count

    def _references_of_slice(self, bits: Bits) -> _References:
        if not bits.read(1):
            return self._references(bits, in_slice=True)
        return self._sets[bits.read((len(self._sets) - 1).bit_length())]

    def _references(self, bits: Bits, *, in_slice: bool) -> _References:
        """A short-term reference picture set, which may be given as a change to one of the SPS's."""
        found = {}
        if self._sets and bits.read(1):
            earlier = self._sets[-1 - (bits.golomb() if in_slice else 0)]
            shift = (1 - 2 * bits.read(1)) * (bits.golomb() + 1)
            for distance in [*sorted(earlier, key=lambda each: (each > 0, abs(each))), 0]:
                if ((is_used := bits.read(1)) or bits.read(1)) and distance + shift:
                    found[distance + shift] = bool(is_used)
            return found
        for sign, count in ((-1, bits.golomb()), (1, bits.golomb())):
            require(count <= _MOST_REFERENCES, DAMAGE)
            distance = 0
            for _ in range(count):
                distance += sign * (bits.golomb() + 1)
                found[distance] = bool(bits.read(1))
        return found


def _skip(bits: Bits, numbers: int) -> None:
    for _ in range(numbers):
        bits.golomb()


def _skip_scaling_lists(bits: Bits) -> None:
    for lists, length in ((6, 16), (6, 64), (6, 65), (2, 65)):
        for _ in range(lists):
            _skip(bits, length if bits.read(1) else 1)
