"""The options that every way of loading pictures takes."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

from gdsio.errors import UsageError
from gdsio.options import ArrayFormat, Augmentation, Hardware, Pixels, refuse_unknown
from gdsio.transform.geometry import Recipe

PICTURE_OPTIONS = [
    *Pixels.names(),
    *Augmentation.names(),
    *ArrayFormat.names(),
    "device",
    "codec",
    "io",
    "workers",
]
_TORCH_DEFAULTS = {"fit": "crop", "layout": "chw", "dtype": "float32"}


@dataclass(frozen=True)
class PictureSettings:
    recipe: Recipe
    form: ArrayFormat
    hardware: Hardware

    @classmethod
    def of(cls, options: Mapping[str, Any], *, torch: bool = False) -> Self:
        refuse_unknown(options, PICTURE_OPTIONS)
        options = {**_TORCH_DEFAULTS, **options} if torch else options
        form = ArrayFormat.pick(options)
        if form.dtype == "bfloat16" and not torch:
            raise UsageError("NumPy and CuPy have no bfloat16; gdsio.torch does")
        return cls(Recipe(Pixels.pick(options), Augmentation.pick(options)), form, Hardware.pick(options))
