"""JPEG, through a libjpeg that stops at its first warning.

The decoder gets a stream rebuilt from tables and scans alone. Nothing harmless is left in it to warn of but
bytes after a scan, and those are removed and the stream decoded again, so they cannot hide later damage.
"""

import re

import simplejpeg
from PIL import Image

from gdsio.codec.cpu import metadata
from gdsio.codec.cpu.jpeg_leftovers import without_leftover
from gdsio.codec.cpu.jpeg_markers import APP0, SOS, Scan, Segment, read_header, read_scans
from gdsio.codec.cpu.pillow import load_whole, open_as
from gdsio.codec.cpu.verdicts import BadImage, damaged, truncated

# By the count of components: simplejpeg's colour space, and Pillow's mode and raw mode for it.
_LAYOUTS = {1: ("GRAY", "L", "L"), 3: ("RGBX", "RGBX", "RGBX"), 4: ("CMYK", "CMYK", "CMYK;I")}
_LEFTOVER = re.compile(r"(\d+) extraneous bytes before marker 0x([0-9a-f]{2})")
_RAN_OUT = re.compile(r"premature end|found marker 0xe. instead of RST")
_NEEDS_PILLOW = re.compile(r"subsampling level|Unsupported color conversion")
_MOST_ATTEMPTS = 32
_NOISE = b"\xb6\x6d\xdb" * 100
_NOISY_TAIL = _NOISE + b"".join(bytes([0xFF, restart]) + _NOISE for restart in range(0xD0, 0xD8))


class JpegFile:
    def __init__(self, data: bytes) -> None:
        self._data = data
        self._header = header = read_header(data)
        self.size = header.frame.width, header.frame.height
        self.profile: object = header.info.pop("icc_profile", None)
        self.orientation = metadata.orientation(header.info)

    def load(self) -> Image.Image:
        scans = read_scans(self._data, self._header)
        self._check(scans)
        trimmed: list[int] = []
        for _ in range(_MOST_ATTEMPTS):
            try:
                return self._decode_strictly(scans)
            except ValueError as error:
                if _NEEDS_PILLOW.search(str(error)):
                    return self._decode_with_pillow(scans)
                if _RAN_OUT.search(str(error)):
                    raise truncated("JPEG", "its data ends before its picture does") from error
                if not (leftover := _LEFTOVER.search(str(error))):
                    raise
                self._trim(scans, int(leftover[1]), int(leftover[2], 16), trimmed)
        raise damaged("JPEG", "stray bytes follow too many of its scans")

    def _check(self, scans: list[Scan]) -> None:
        frame = self._header.frame
        if frame.precision != 8:
            raise BadImage(f"a {frame.precision}-bit JPEG, which gdsio does not read")
        if frame.components not in _LAYOUTS:
            raise BadImage(f"a JPEG of {frame.components} components, which gdsio does not read")
        if frame.is_arithmetic:
            if not scans[-1].is_closed:  # such a decoder never runs out of data, so this is the only sign
                raise truncated("JPEG", "it is arithmetic-coded and has no end marker")
        elif 8 * sum(len(scan.data) for scan in scans) < frame.width * frame.height // 64:
            raise truncated("JPEG", "its data ends before its picture does")  # a block takes a bit at least

    def _stream(self, scans: list[Scan], tail: bytes = b"") -> bytes:
        """After each scan comes an empty APPn segment, by which libjpeg's warnings tell the scan."""
        parts = [b"\xff\xd8", *map(Segment.encoded, self._header.segments)]
        for number, scan in enumerate(scans):
            parts += map(Segment.encoded, [*scan.tables, Segment(SOS, scan.header)])
            parts += scan.data, tail if scan is scans[-1] else b"", Segment(APP0 + number % 16, b"").encoded()
        return b"".join([*parts, b"\xff\xd9"])

    def _decode_strictly(self, scans: list[Scan]) -> Image.Image:
        colour_space, mode, raw_mode = _LAYOUTS[self._header.frame.components]
        samples = simplejpeg.decode_jpeg(self._stream(scans), colour_space, strict=True)
        return Image.frombuffer(mode, self.size, samples, "raw", raw_mode, 0, 1)

    def _decode_with_pillow(self, scans: list[Scan]) -> Image.Image:
        """Pillow hides libjpeg's warnings, but only a cut scan gives other pixels when noise follows it."""
        image = load_whole(open_as("JPEG", self._stream(scans)))
        if not self._header.frame.is_arithmetic:
            with_noise = load_whole(open_as("JPEG", self._stream(scans, _NOISY_TAIL)))
            if image.tobytes() != with_noise.tobytes():
                raise truncated("JPEG", "its data ends before its picture does")
        return image

    def _trim(self, scans: list[Scan], count: int, marker: int, trimmed: list[int]) -> None:
        """Remove the `count` bytes that libjpeg skipped before `marker`, unless they show damage."""
        earliest = trimmed[-1] if trimmed else 0
        number = next((n for n in range(earliest, len(scans)) if APP0 + n % 16 == marker), None)
        if number is None:
            raise damaged("JPEG", "there are stray bytes inside a scan")
        scan = scans[number]
        if number in trimmed:  # libjpeg reads a few bytes ahead, and leaves those out of its count
            scan.data = scan.data[:-count]
        else:
            scan.data = without_leftover(self._header, scans[: number + 1], count)
        trimmed.append(number)
