"""What `annex_b` asks of H.264's and HEVC's headers.

NVDEC labels frames with the timestamps that it was given, sorted, and fills in for a reference that is
missing. So it cannot show what FFmpeg does: that frames were lost, or that their timestamps are out of order.
"""

import abc
from collections.abc import Container, Iterator, Sequence

from gdsio.codec.video.nvdec.declined import DAMAGE, require

Order = tuple[int, int]  # how often the count has restarted, and the picture order count


class Syntax(abc.ABC):
    """For one video, whose frames all have one SPS. A header that ends early raises ValueError."""

    SLICES: Container[int]
    SPS: int
    ENDS: Container[int]  # of a sequence, and of the stream

    @abc.abstractmethod
    def kind(self, unit: memoryview) -> int: ...

    @abc.abstractmethod
    def record_units(self, record: memoryview) -> Iterator[memoryview]:
        """Those in the container's configuration record."""

    @abc.abstractmethod
    def read_parameters(self, unit: memoryview) -> None: ...

    @abc.abstractmethod
    def read_frame(self, slices: Sequence[memoryview], *, starts_run: bool) -> Order:
        """Where it is shown among its run's frames. Declines one that needs a frame it has not been given."""


def sized_units(record: memoryview, at: int, count: int) -> tuple[list[memoryview], int]:
    """Units that each follow their size, and where they end."""
    units = []
    for _ in range(count):
        start, at = at + 2, at + 2 + int.from_bytes(record[at : at + 2])
        require(start + 2 <= at <= len(record), DAMAGE)
        units.append(record[start:at])
    return units, at


def unwrapped(low: int, bits: int, previous: int) -> int:
    """The count nearest to `previous` that ends in these bits."""
    half = 1 << bits - 1
    return previous + half - (previous + half - low) % (2 * half)
