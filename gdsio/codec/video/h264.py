"""H.264's NAL units."""

import contextlib
from collections.abc import Sequence

from gdsio.codec.video.bits import Bits
from gdsio.codec.video.bitstream import NalUnits

_SLICE, _IDR, _SEI, _SPS, _PPS, _DELIMITER, _FILLER = 1, 5, 6, 7, 8, 9, 12
_RECOVERY_POINT = bytes([_SEI, 6])
_X264 = b"x264 - core"  # FFmpeg works around the faults of the version that this message names
_SIMPLE_PROFILES = (66, 77, 88)  # whose SPS has no chroma format


class H264(NalUnits):
    _length_at = 4

    def __init__(self, extradata: bytes) -> None:
        super().__init__(extradata)
        has_one_sps = self.length_size and extradata[5] & 31 == 1
        self._number_bits = _frame_number_bits(memoryview(extradata)[8:]) if has_one_sps else 0

    def is_disposable(self, packet: memoryview) -> bool:
        kinds = {unit[0] for unit in self.units(packet)}  # each with its nal_ref_idc
        return kinds - {_SEI, _DELIMITER, _FILLER} == {_SLICE}

    def needs_earlier(self, packet: memoryview, keyframe: memoryview) -> bool:
        return all(unit[0] & 31 != _IDR for unit in self.units(keyframe))

    def is_recovery_point(self, keyframe: memoryview) -> bool:
        has_message = any(unit[:2] == _RECOVERY_POINT for unit in self.units(keyframe))
        return has_message and self.needs_earlier(keyframe, keyframe)

    def without_metadata(self, packet: memoryview) -> bytes:
        """Some cameras write SEI messages of a wrong size."""
        units, size = list(self.units(packet)), self.length_size
        if sum(size + len(unit) for unit in units) != len(packet):
            return bytes(packet)
        return self._joined(
            unit for unit in units if unit[0] != _SEI or unit[:2] == _RECOVERY_POINT or _X264 in bytes(unit)
        )

    def fault(self, packets: Sequence[memoryview]) -> str | None:
        """FFmpeg silently puts a copy of the frame before in the place of a reference frame that was lost."""
        bits, latest = self._number_bits, None
        for place, packet in enumerate(packets):
            for unit in self.units(packet):
                if (kind := unit[0] & 31) == _SPS:
                    bits = _frame_number_bits(unit)
                elif kind in (_SLICE, _IDR) and bits:
                    number = _frame_number(unit, bits)
                    # Numbering may restart at any frame, and a cut may have removed a keyframe's B-frames.
                    if latest is not None and number > 1 and number not in (latest, latest + 1):
                        return "a frame that others are made from is missing"
                    if unit[0] >> 5 and (place or kind == _IDR):
                        latest = number
                    break
        return None

    def is_parameter_set(self, unit: memoryview) -> bool:
        return unit[0] & 31 in (_SPS, _PPS)


def _frame_number(unit: memoryview, size: int) -> int:
    bits = Bits.of_unit(unit[1:16])
    with contextlib.suppress(ValueError):
        for _ in range(3):  # the first macroblock, the slice's type and its PPS
            bits.golomb()
        return bits.read(size)
    return 0


def _frame_number_bits(sps: memoryview) -> int:
    return counter_sizes(Bits.of_unit(sps[1:512]))[0]


def counter_sizes(sps: Bits) -> tuple[int, int]:
    """The bits of a slice's frame_num, and of its picture order count if it has one.

    Both are 0 if gaps in frame_num mean nothing, or the SPS is a rare one.
    """
    with contextlib.suppress(ValueError):
        profile, _, _ = sps.read(8), sps.read(16), sps.golomb()
        if profile not in _SIMPLE_PROFILES:
            has_separate_planes = sps.golomb() == 3 and sps.read(1)
            _, _, _, has_scaling_lists = sps.golomb(), sps.golomb(), sps.read(1), sps.read(1)
            if has_separate_planes or has_scaling_lists:
                return 0, 0
        size, order_type = sps.golomb() + 4, sps.golomb()
        order_size = sps.golomb() + 4 if order_type == 0 else 0
        _, allows_gaps = sps.golomb(), sps.read(1)
        if not (order_type == 1 or allows_gaps or max(size, order_size) > 16):
            return size, order_size
    return 0, 0
