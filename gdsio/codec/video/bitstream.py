"""What a packet's headers say of its frame, without decoding it."""

import abc
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence


class Bitstream:
    """The answers that are safe for any codec."""

    may_reorder = False  # whether frames can be stored in another order than they are shown in
    may_hide = False
    may_skip_blocks = False  # whether FFmpeg can leave part of a frame undecoded, and report nothing

    def __init__(self, extradata: bytes) -> None:
        pass

    def is_shown(self, packet: memoryview) -> bool:
        return True

    def is_disposable(self, packet: memoryview) -> bool:
        """Whether no other frame needs it."""
        return False

    def can_be_keyframe(self, packet: memoryview) -> bool:
        """An MP4 with no table of keyframes calls every frame one. Most decoders refuse a false one."""
        return True

    def missed_parameters(self, skipped: Iterable[memoryview], packet: memoryview) -> bytes:
        """The headers in `skipped` that must go before `packet`. Joined videos may have them only once."""
        return b""

    def needs_earlier(self, packet: memoryview, keyframe: memoryview) -> bool:
        """For a frame stored after a keyframe and shown before it: whether it needs frames before that."""
        return True

    def is_recovery_point(self, keyframe: memoryview) -> bool:
        """Whether decoding can start here, though later headers may still name frames from before it."""
        return False

    def without_metadata(self, packet: memoryview) -> bytes:
        """Without what no pixel depends on, and what a strict decoder may yet stop at."""
        return bytes(packet)

    def fault(self, packets: Sequence[memoryview]) -> str | None:
        """Damage that a decoder would pass over, in consecutive packets from a keyframe."""
        return None


class Mpeg4(Bitstream):
    may_reorder = True
    _PICTURE = re.compile(rb"\x00\x00\x01\xb6(.)", re.DOTALL)
    _LAYER = re.compile(rb"\x00\x00\x01[\x20-\x2f]")

    def can_be_keyframe(self, packet: memoryview) -> bool:
        """FFmpeg would make a P-frame from a grey one."""
        picture = self._PICTURE.search(packet)
        return picture is not None and picture[1][0] >> 6 == 0

    def missed_parameters(self, skipped: Iterable[memoryview], packet: memoryview) -> bytes:
        """Only the latest, since FFmpeg ignores a packet's second."""
        found = [b"", *filter(None, map(self._parameters, skipped))]
        return b"" if self._parameters(packet) else found[-1]

    def _parameters(self, packet: memoryview) -> bytes:
        headers = packet[: picture.start()] if (picture := self._PICTURE.search(packet)) else packet
        return bytes(headers) if self._LAYER.search(headers) else b""


class Vp8(Bitstream):
    may_hide = True

    def is_shown(self, packet: memoryview) -> bool:
        return packet[0] & 0x11 != 0x01  # a hidden keyframe is more likely damage, for the decoder to find


class Vp9(Bitstream):
    may_hide = True

    def is_shown(self, packet: memoryview) -> bool:
        """A hidden frame usually shares a superframe with a shown one, but need not."""
        if packet[0] >> 6 != 2 or packet[-1] >> 5 == 6:  # not a frame, or a superframe
            return True
        bits = packet[0] << (packet[0] >> 4 & 3 == 3)  # profile 3 has one more bit
        return bool(bits & 0b1010)  # show_existing_frame, show_frame


class NalUnits(Bitstream, abc.ABC):
    may_reorder = True
    _length_at: int  # the byte of the configuration record that has the size of a unit's length

    def __init__(self, extradata: bytes) -> None:
        is_record = len(extradata) > self._length_at + 1 and extradata[0] == 1
        self.length_size = (extradata[self._length_at] & 3) + 1 if is_record else 0

    def missed_parameters(self, skipped: Iterable[memoryview], packet: memoryview) -> bytes:
        found = (self._joined(filter(self.is_parameter_set, self.units(each))) for each in skipped)
        return b"".join(sets for sets, _ in itertools.groupby(filter(None, found)))

    @abc.abstractmethod
    def is_parameter_set(self, unit: memoryview) -> bool: ...

    def _joined(self, units: Iterable[memoryview]) -> bytes:
        return b"".join(len(unit).to_bytes(self.length_size) + unit for unit in units)

    def units(self, packet: memoryview) -> Iterator[memoryview]:
        """Up to the first that is cut or under two bytes. None are found in a packet with start codes."""
        at = 0
        while self.length_size and (start := at + self.length_size) < len(packet):
            at = start + int.from_bytes(packet[at:start])
            if not start + 2 <= at <= len(packet):
                return
            yield packet[start:at]
