"""HEIC through pillow-heif, without registering it with the program's Pillow."""

import io

from PIL import Image

from gdsio.codec.cpu.verdicts import BadImage


class HeifFile:
    orientation = 1  # libheif applies the container's own turns, which EXIF only repeats

    def __init__(self, data: bytes) -> None:
        try:
            import pillow_heif
        except ImportError:
            raise BadImage("HEIC needs the heif extra: pip install 'gdsio[heif]'") from None
        self._file = pillow_heif.open_heif(io.BytesIO(data), convert_hdr_to_8bit=True)
        self.size: tuple[int, int] = self._file.size
        self.profile: object = self._file.info.get("icc_profile")

    def load(self) -> Image.Image:
        file = self._file
        samples = file.data  # decodes, and may correct the size
        return Image.frombytes(file.mode, file.size, samples, "raw", file.mode, file.stride)
