"""H.264's headers, as far as the order of frames. `Video.check` has already looked for lost ones."""

from collections.abc import Iterator, Sequence

from gdsio.codec.video.bits import Bits
from gdsio.codec.video.h264 import counter_sizes
from gdsio.codec.video.nvdec.declined import CUT, DAMAGE, INTERLACED, NO_KEYFRAME, RARE, require
from gdsio.codec.video.nvdec.syntax import Order, Syntax, sized_units, unwrapped

_IDR, _PARTITIONS, _INTRA = 5, (2, 3, 4), 2
_PROFILES = (66, 77, 100, 110)  # Baseline, Main, High and High 10


class H264Syntax(Syntax):
    SLICES, SPS, ENDS = (1, _IDR), 7, (10, 11)

    def __init__(self) -> None:
        self._number_bits = self._order_bits = self._restarts = self._previous = 0
        self._least: Order | None = None  # a frame before a run's first would need the run before

    def kind(self, unit: memoryview) -> int:
        require((kind := unit[0] & 31) not in _PARTITIONS, RARE)
        return kind

    def record_units(self, record: memoryview) -> Iterator[memoryview]:
        at = 5
        for mask in (31, 255):  # the SPSs, then the PPSs
            units, at = sized_units(record, at + 1, record[at] & mask)
            yield from units

    def read_parameters(self, unit: memoryview) -> None:
        if self.kind(unit) != self.SPS:
            return
        self._number_bits, self._order_bits = counter_sizes(bits := Bits.of_unit(unit[1:512]))
        require(self._number_bits and unit[1] in _PROFILES, RARE)
        _, _, has_only_frames, _ = bits.golomb(), bits.golomb(), bits.read(1), bits.read(1)
        require(has_only_frames, INTERLACED)
        if bits.read(1):
            left, _, top = bits.golomb(), bits.golomb(), bits.golomb()
            require(not (left or top), RARE)  # FFmpeg rounds such a crop

    def read_frame(self, slices: Sequence[memoryview], *, starts_run: bool) -> Order:
        bits, is_idr = Bits.of_unit(slices[0][1:32]), self.kind(slices[0]) == _IDR
        first_block, _, _, _ = bits.golomb(), bits.golomb(), bits.golomb(), bits.read(self._number_bits)
        require(self._number_bits and not first_block, DAMAGE)
        require(not starts_run or all(map(_is_intra, slices)), NO_KEYFRAME)
        if is_idr:
            bits.golomb()
        if is_idr or starts_run:
            self._restarts, self._previous = self._restarts + 1, 0
        count = self._previous + 1  # with no count, frames are shown as they are stored
        if self._order_bits:
            count = unwrapped(bits.read(self._order_bits), self._order_bits, self._previous)
        if slices[0][0] >> 5 or not self._order_bits:
            self._previous = count
        order = self._restarts, count
        if starts_run:
            self._least = None if is_idr else order
        require(not self._least or order >= self._least, CUT)
        return order


def _is_intra(unit: memoryview) -> bool:
    bits = Bits.of_unit(unit[1:16])
    _, kind = bits.golomb(), bits.golomb()
    return kind % 5 == _INTRA
