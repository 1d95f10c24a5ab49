"""A baseline JPEG writer for what Pillow cannot write: any sampling, tables and symbols, right or wrong."""

import struct
from dataclasses import dataclass

import numpy as np

from tests.forge import EOI, segment

END_OF_BLOCK, SIXTEEN_ZEROS = (0x00, ""), (0xF0, "")
DC_SYMBOLS = list(range(12))
AC_SYMBOLS = [0x00, 0xF0] + [zeros << 4 | size for zeros in range(16) for size in range(1, 11)]


class Table:
    """A Huffman table, from the length of each symbol's code."""

    def __init__(self, lengths):
        symbols = sorted(lengths, key=lengths.get)
        self.stored = bytes(list(lengths.values()).count(length) for length in range(1, 17)) + bytes(symbols)
        self.codes, used = {}, 0
        for symbol in symbols:
            self.codes[symbol] = f"{used:016b}"[: lengths[symbol]]
            used += 1 << 16 - lengths[symbol]

    @classmethod
    def even(cls, symbols, length):
        return cls(dict.fromkeys(symbols, length))

    @classmethod
    def drawn(cls, symbols, random):
        """Codes of any length from 1 to 16, which may or may not fill the code space."""
        lengths, room = {}, (1 << 16) - 1 - len(symbols)
        shortest = random.integers(1, 13)
        for symbol in random.permutation(symbols).tolist():
            lengths[symbol] = max(int(random.integers(shortest, 17)), 17 - (room + 1).bit_length())
            room -= (1 << 16 - lengths[symbol]) - 1
        return cls(lengths)


def coded(zeros, value):
    """The symbol and the bits for `value` after `zeros` zeros."""
    size = abs(value).bit_length()
    return zeros << 4 | size, f"{value if value > 0 else value + (1 << size) - 1:016b}"[16 - size :]


def symbols_of(difference, ac):
    symbols, last = [coded(0, difference)], -1
    for k in np.flatnonzero(ac).tolist():
        symbols += [SIXTEEN_ZEROS] * ((k - last - 1) // 16) + [coded((k - last - 1) % 16, int(ac[k]))]
        last = k
    return symbols + [END_OF_BLOCK] * (last < 62)


@dataclass
class Baseline:
    width: int
    height: int
    sampling: tuple = (1, 1)
    components: int = 3
    interval: int = 0
    tables: tuple = ((Table.even(DC_SYMBOLS, 4), Table.even(AC_SYMBOLS, 8)),)  # pairs, used in turn
    steps: tuple = (3,) * 64
    padding: str = "1"
    fill: bytes = b""  # before each marker of the scan

    @property
    def mcu(self):
        """The component of each block of an MCU."""
        return [0] if self.components == 1 else [0] * (self.sampling[0] * self.sampling[1]) + [1, 2]

    @property
    def blocks(self):
        across, down = (1, 1) if self.components == 1 else self.sampling
        return -(-self.width // (8 * across)) * -(-self.height // (8 * down)) * len(self.mcu)

    def drawn(self, random):
        """A file of random coefficients, from sparse blocks to full ones."""
        density = random.random((self.blocks, 1)) ** 3
        values = random.integers(-12, 13, (self.blocks, 64)) * (random.random((self.blocks, 64)) < density)
        values[:, 0] = random.integers(-200, 200, self.blocks)
        return self.file(self.intervals(values))

    def intervals(self, coefficients):
        """For each restart interval, for each block, its symbols."""
        size, intervals = self.interval * len(self.mcu) or len(coefficients), []
        for number, block in enumerate(coefficients):
            if number % size == 0:
                intervals.append([])
                previous = [0, 0, 0]
            component = self.mcu[number % len(self.mcu)]
            intervals[-1].append(symbols_of(int(block[0]) - previous[component], block[1:]))
            previous[component] = int(block[0])
        return intervals

    def file(self, intervals):
        markers = [bytes([0xFF, 0xD0 + number % 8]) for number in range(len(intervals) - 1)] + [EOI]
        scan = (self._data(blocks) + self.fill + end for blocks, end in zip(intervals, markers, strict=True))
        return self._header() + b"".join(scan)

    def _data(self, blocks):
        bits = ""
        for number, symbols in enumerate(blocks):
            pair = self.tables[self.mcu[number % len(self.mcu)] % len(self.tables)]
            bits += "".join(pair[i > 0].codes[symbol] + value for i, (symbol, value) in enumerate(symbols))
        bits += self.padding * (-len(bits) % 8)
        return int(bits or "0", 2).to_bytes(len(bits) // 8).replace(b"\xff", b"\xff\0")

    def _header(self):
        wide = max(self.steps) > 255
        frame = struct.pack(">BHHB", 8, self.height, self.width, self.components)
        scan = bytes([self.components])
        for component in range(self.components):
            frame += bytes(
                [component + 1, 0x11 if component else self.sampling[0] << 4 | self.sampling[1], 3]
            )
            scan += bytes([component + 1, 0x11 * (component % len(self.tables))])
        tables = b"".join(
            bytes([kind << 4 | number]) + table.stored
            for number, pair in enumerate(self.tables)
            for kind, table in enumerate(pair)
        )
        segments = {
            0xDB: bytes([wide << 4 | 3]) + np.array(self.steps, ">u2" if wide else "u1").tobytes(),
            0xC1 if wide or len(self.tables) > 2 else 0xC0: frame,
            0xC4: tables,
            0xDD: struct.pack(">H", self.interval),
            0xDA: scan + b"\0\x3f\0",
        }
        return b"\xff\xd8" + b"".join(segment(marker, body) for marker, body in segments.items())
