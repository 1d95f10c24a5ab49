"""H.264 and HEVC packets as NVDEC takes them: with start codes, and with parameter sets after each seek."""

import re
from collections.abc import Iterable, Iterator, Sequence

from gdsio.codec.video.bitstream import NalUnits
from gdsio.codec.video.demuxing import Video
from gdsio.codec.video.index import Run
from gdsio.codec.video.nvdec.declined import CHANGES, DAMAGE, RARE, require
from gdsio.codec.video.nvdec.h264 import H264Syntax
from gdsio.codec.video.nvdec.hevc import HevcSyntax
from gdsio.codec.video.nvdec.syntax import Order, Syntax

_START = b"\0\0\0\1"
_FORBIDDEN = re.compile(rb"\x00\x00[\x00-\x02]")  # in any unit
_MOST_SETS = 300  # more than can be in force at once


class _Parameters:
    """The parameter sets so far. There must be only one SPS."""

    def __init__(self, stream: NalUnits, syntax: Syntax) -> None:
        self._stream, self._syntax = stream, syntax
        self._kinds: dict[bytes, int] = {}  # the latest last, since it replaces any with its number
        self._due: dict[bytes, int] = {}

    def note(self, units: Iterable[memoryview]) -> None:
        for unit in filter(self._stream.is_parameter_set, units):
            data, kind = bytes(unit).rstrip(b"\0"), self._syntax.kind(unit)
            if kind != self._syntax.SPS or data not in self._kinds:
                require(kind != self._syntax.SPS or kind not in self._kinds.values(), CHANGES)
                self._syntax.read_parameters(unit)
            for sets in (self._kinds, self._due):
                sets.pop(data, None)
                sets[data] = kind
            require(len(self._kinds) <= _MOST_SETS, RARE)

    def take(self, *, everything: bool) -> list[bytes]:
        """Those not yet taken, in the order in which they depend on each other."""
        sets, self._due = self._kinds if everything else self._due, {}
        return sorted(sets, key=sets.__getitem__)


def packets_of(video: Video, runs: Sequence[Run]) -> Iterator[bytes]:
    """One for each packet of each run. Only slices and what they need are kept."""
    stream, syntax = video.bitstream, H264Syntax() if video.codec == "H.264" else HevcSyntax()
    assert isinstance(stream, NalUnits)
    require(stream.length_size, RARE)
    require(not video.joins, CHANGES)
    parameters, previous = _Parameters(stream, syntax), -1
    parameters.note(syntax.record_units(memoryview(video.stream.codec_context.extradata)))
    for run in runs:
        orders: dict[int, Order] = {}
        for number in run.packets:
            for each in video.packets[previous + 1 : number + 1]:
                parameters.note(units := list(stream.units(memoryview(each))))
            slices = [unit for unit in units if syntax.kind(unit) in syntax.SLICES]
            require(
                sum(stream.length_size + len(unit) for unit in units) == video.packets[number].size, DAMAGE
            )
            require(slices and all(unit[-1] and not _FORBIDDEN.search(unit) for unit in slices), DAMAGE)
            previous, starts_run = number, not orders
            orders[number] = syntax.read_frame(slices, starts_run=starts_run)
            ends = [unit for unit in units if syntax.kind(unit) in syntax.ENDS]
            yield _START.join([b"", *parameters.take(everything=starts_run), *slices, *ends])
        require(sorted(run.shown, key=orders.__getitem__) == run.shown, DAMAGE)
