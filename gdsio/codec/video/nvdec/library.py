"""PyNvVideoCodec, which is optional, and what it says this GPU can decode."""

import importlib.util
import sys
from dataclasses import dataclass
from typing import Any, NamedTuple

from gdsio.errors import UnavailableError, first_line, needs_extra

# With the library's names. Not AV1: the driver reports no errors in it, where FFmpeg finds most damage.
CODECS = {"H.264": "H264", "HEVC": "HEVC", "VP9": "VP9"}
MOST_SIDE = 4096  # a decoder for 8K would hold a gigabyte
_NAME, _SERIES = "PyNvVideoCodec", "3.0."  # complaints.py relies on how this series reports errors


class Format(NamedTuple):
    """Always 4:2:0."""

    codec: str
    bits: int


@dataclass(frozen=True)
class Abilities:
    engines: int
    sides: dict[Format, tuple[range, range]]  # the widths and heights that it takes


def load() -> Any:
    try:
        library = importlib.import_module(_NAME)
    except Exception as error:  # it raises RuntimeError where the driver has no video libraries
        if isinstance(error, ModuleNotFoundError) and error.name == _NAME:
            raise UnavailableError(needs_extra("NVDEC", "nvdec")) from error
        raise UnavailableError(f"{_NAME} does not load ({first_line(error)})") from error
    if not library.__version__.startswith(_SERIES):
        raise UnavailableError(f"{_NAME} is version {library.__version__}; {needs_extra('NVDEC', 'nvdec')}")
    return library


def is_installed() -> bool:
    return bool(sys.modules[_NAME] if _NAME in sys.modules else importlib.util.find_spec(_NAME))


def abilities(device: int) -> Abilities:
    """Call it inside a stream of that GPU. Raises UnavailableError if it decodes nothing."""
    library, engines, sides, cause = load(), 1, {}, "its driver lists no format"
    chroma = getattr(library.cudaVideoChromaFormat, "420")
    for format in (Format(codec, bits) for codec in CODECS for bits in (8, 10)):
        try:
            caps = library.GetDecoderCaps(device, codec_id(format), chroma, format.bits)
        except Exception as error:  # its own exceptions have no common base
            cause = first_line(error)
            continue
        if caps["supported"]:
            engines = max(engines, caps["num_decoder_engines"])
            widths, heights = (
                range(caps[f"{side}_min"], min(caps[f"{side}_max"], MOST_SIDE) + 1)
                for side in ("width", "height")
            )
            sides[format] = widths, heights
    if not sides:
        raise UnavailableError(f"GPU {device} has no NVDEC that can be used ({cause})")
    return Abilities(engines, sides)


def codec_id(format: Format) -> Any:
    return getattr(load().cudaVideoCodec, CODECS[format.codec])
