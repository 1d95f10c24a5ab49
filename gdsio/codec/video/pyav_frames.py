"""PyAV's frames as RGB images, by the rule in `colour`."""

import functools
import re
from typing import Any

import numpy as np
from PIL import Image

from gdsio._util.columns import Array, Bytes
from gdsio.codec.cpu.bad_images import unsupported
from gdsio.codec.video import colour
from gdsio.codec.video.library import require

_PLANAR = re.compile(r"(yuv[aj]?4(?:20|22|40|44)p|gbra?p|gray)(?:(9|10|12|14)le)?")
_FULL_RANGE, _UNTAGGED = 2, 2
_NARROWEST = 16  # that FFmpeg 9 gives to its x86 code
_MEANINGLESS = (0, 3)  # matrices that YUV planes cannot have: GBR, and a reserved one


class RgbConverter:
    """For the frames of one video."""

    def __init__(self) -> None:
        self._swscale = require().video.reformatter.VideoReformatter()

    def __call__(self, frame: Any) -> Image.Image:
        if not (found := _PLANAR.fullmatch(frame.format.name)):
            raise unsupported(f"a video with {frame.format.name} pixels, which gdsio does not convert")
        layout, bits = found[1], int(found[2] or 8)
        planes = [colour.to_8_bits(samples_of(plane, bits), bits) for plane in frame.planes[:3]]
        if layout.startswith("gbr"):
            return Image.fromarray(np.dstack([planes[2], planes[0], planes[1]]))
        if layout == "gray":  # always full range to FFmpeg
            return Image.fromarray(planes[0]).convert("RGB")
        tags = tags_of(frame)
        weights = colour.weights_of(*tags)
        if not (layout.endswith("420p") and frame.width >= _NARROWEST and _swscale_follows_the_rule(*tags)):
            return Image.fromarray(colour.to_rgb(planes[0], planes[1], planes[2], weights))
        is_ready = bits == 8 and "a" not in layout and tags[0] == frame.colorspace
        is_ready = is_ready and not (frame.width % 2 or frame.height % 2 or frame.interlaced_frame)
        return self.by_swscale(frame if is_ready else _frame_of(planes, *tags), frame.width, frame.height)

    def by_swscale(self, frame: Any, width: int, height: int) -> Image.Image:
        (plane,) = self._swscale.reformat(frame, format="rgb0", threads=1).planes
        return Image.frombytes("RGB", (width, height), plane, "raw", "RGBX", plane.line_size)


def tags_of(frame: Any) -> tuple[int, bool]:
    """A YUV frame's matrix, and whether it has the full range."""
    matrix = _UNTAGGED if frame.colorspace in _MEANINGLESS else frame.colorspace
    return matrix, frame.color_range == _FULL_RANGE or "j" in frame.format.name


@functools.cache
def _swscale_follows_the_rule(matrix: int, is_full_range: bool) -> bool:
    """Its x86 code does for even 4:2:0 frames, many times as fast as NumPy. Its other code differs."""
    random = np.random.default_rng(0)
    y, u, v = (random.integers(0, 256, (side, side), np.uint8) for side in (128, 64, 64))
    found = RgbConverter().by_swscale(_frame_of([y, u, v], matrix, is_full_range), 128, 128)
    return np.array_equal(np.asarray(found), colour.to_rgb(y, u, v, colour.weights_of(matrix, is_full_range)))


def _frame_of(planes: list[Bytes], matrix: int, is_full_range: bool) -> Any:
    """An 8-bit 4:2:0 frame, padded to even sides."""
    rows, columns = planes[1].shape
    frame = require().VideoFrame(2 * columns, 2 * rows, "yuv420p")
    frame.colorspace, frame.color_range = matrix, 1 + is_full_range
    for plane, samples in zip(frame.planes, planes, strict=True):
        samples_of(plane, 8)[: samples.shape[0], : samples.shape[1]] = samples
    return frame


def samples_of(plane: Any, bits: int) -> Array:
    dtype = np.dtype(np.uint8 if bits == 8 else np.uint16)
    return np.ndarray((plane.height, plane.width), dtype, plane, strides=(plane.line_size, dtype.itemsize))
