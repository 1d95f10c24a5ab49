"""Pillow's plug-ins, made strict whatever the program's own settings are."""

import functools
import importlib.util
import io
from typing import Any

from PIL import Image, ImageFile

from gdsio._util.private_apis import detached
from gdsio.codec.cpu import metadata
from gdsio.codec.cpu.bad_images import truncated, unsupported
from gdsio.codec.cpu.colour import to_eight_bits
from gdsio.codec.cpu.variants import naming_variants

_PLUGINS = {"JPEG 2000": "Jpeg2K", "PNM": "Ppm", "WebP": "WebP"}


def _fresh_import(name: str) -> Any:
    """A second instance of a module, with its own globals. It is not put in `sys.modules`."""
    spec = importlib.util.find_spec(name)
    assert spec and spec.loader
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


# LOAD_TRUNCATED_IMAGES is a global that belongs to the program. In this instance it stays False.
_StrictImageFile = _fresh_import("PIL.ImageFile").ImageFile


@functools.cache
def _class_name(plugin: str) -> str:
    names = vars(importlib.import_module(f"PIL.{plugin}ImagePlugin"))
    return next(name for name in names if name.lower() == f"{plugin}ImageFile".lower())


def open_as(format: str, data: bytes) -> ImageFile.ImageFile:
    """Like `Image.open`, but with one plug-in only, whose own error is raised if it refuses the file."""
    name = _PLUGINS.get(format, format.capitalize())
    plugin = importlib.import_module(f"PIL.{name}ImagePlugin")
    # A plug-in's library also fails to load when memory is low, so try once more.
    if not getattr(plugin, "SUPPORTED", True) and not importlib.reload(plugin).SUPPORTED:
        raise unsupported(f"{format} needs a build of Pillow that supports it")
    opener = getattr(plugin, _class_name(name))
    with naming_variants(format, data):
        image: ImageFile.ImageFile = opener(io.BytesIO(data))
    return image


def load_strict(image: ImageFile.ImageFile) -> Image.Image:
    """The pixels of `image`, detached from its file. Raises if the data is truncated or corrupt."""
    has_own_loader = image.format in ("AVIF", "WEBP") or getattr(image, "use_load_libtiff", False)
    if not has_own_loader:  # those that have one are always strict
        _StrictImageFile.load(image)
    image.load()
    return detached(image)


class PillowFile:
    def __init__(self, format: str, data: bytes) -> None:
        self._data, self._image = data, open_as(format, data)
        self.size = self._image.size
        self.orientation = metadata.orientation(self._image.info)
        self.profile: object = self._image.info.get("icc_profile")

    def load(self) -> Image.Image:
        return load_strict(self._image)


class BmpFile(PillowFile):
    def load(self) -> Image.Image:
        """Pillow takes a black and white palette to mean 1 bit a pixel, and a grey one to mean 8."""
        image, (tile,) = self._image, self._image.tile
        bits = self._data[24 if self._data[14] == 12 else 28]
        if tile.codec_name == "raw" and isinstance(tile.args, tuple):
            if (image.mode, bits) == ("1", 8):
                image.tile = [tile._replace(args=("1;8", *tile.args[1:]))]
            elif bits != {"1": 1, "L": 8}.get(image.mode, bits):
                raise unsupported(f"a {bits}-bit BMP with a grey palette, which gdsio does not read")
        elif image.mode == "1" and Image.__version__.startswith("12."):
            raise unsupported("a compressed BMP in black and white, which needs Pillow 13")
        return super().load()


class PnmFile(PillowFile):
    def load(self) -> Image.Image:
        image = super().load()
        return to_eight_bits(image) if image.mode == "I" else image  # Pillow stretches it to 16 bits


class AvifFile(PillowFile):
    def __init__(self, format: str, data: bytes) -> None:
        try:
            super().__init__(format, data)
        except (MemoryError, Warning):
            raise
        except Exception:  # broken EXIF fails the whole file, so rename its item to hide it
            super().__init__(format, data.replace(b"\0\0Exif", b"\0\0skip", 1))
        # Pillow gives the container's rotation as EXIF. As in a browser, nothing else turns the image.
        self.orientation = metadata.orientation({"exif": self._image.info.get("exif")})

    def load(self) -> Image.Image:
        with naming_variants("AVIF", self._data):
            return super().load()


class WebpFile:
    """Its header is read here, since Pillow allocates two full canvases on opening."""

    def __init__(self, data: bytes) -> None:
        if len(data) < max(_little_endian(data[4:8]) + 8, 30):
            raise truncated("WebP")
        self._data = data
        chunks = _riff_chunks(data)
        self.size = _webp_size(data[12:16], data[20:30])
        self.orientation = metadata.orientation({"exif": chunks.get(b"EXIF"), "xmp": chunks.get(b"XMP ")})
        self.profile: object = chunks.get(b"ICCP")

    def load(self) -> Image.Image:
        return load_strict(open_as("WebP", self._data))


def _little_endian(field: bytes) -> int:
    return int.from_bytes(field, "little")


def _riff_chunks(data: bytes) -> dict[bytes, bytes]:
    """The first chunk of each kind."""
    chunks: dict[bytes, bytes] = {}
    position, end = 12, _little_endian(data[4:8])
    while position < end:
        length = _little_endian(data[position + 4 : position + 8])
        chunks.setdefault(data[position : position + 4], data[position + 8 : position + 8 + length])
        position += 8 + length + length % 2
    return chunks


def _webp_size(kind: bytes, header: bytes) -> tuple[int, int]:
    if kind == b"VP8X":
        return _little_endian(header[4:7]) + 1, _little_endian(header[7:10]) + 1
    if kind == b"VP8L":
        bits = _little_endian(header[1:5])
        return (bits & 0x3FFF) + 1, (bits >> 14 & 0x3FFF) + 1
    return _little_endian(header[6:8]) & 0x3FFF, _little_endian(header[8:10]) & 0x3FFF
