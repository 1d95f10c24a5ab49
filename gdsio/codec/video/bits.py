"""Reading a header bit by bit."""


class Bits:
    """Reading past the end raises ValueError."""

    def __init__(self, data: bytes | memoryview) -> None:
        self._value, self.left = int.from_bytes(data), 8 * len(data)

    @classmethod
    def of_unit(cls, part: memoryview) -> "Bits":
        """For part of a NAL unit, which has bytes that only prevent false start codes."""
        return cls(bytes(part).replace(b"\0\0\3", b"\0\0"))

    def read(self, count: int) -> int:
        self.left -= count
        found = self._value >> self.left
        self._value -= found << self.left
        return found

    def golomb(self) -> int:
        return self.read(2 * (self.left - self._value.bit_length()) + 1) - 1
