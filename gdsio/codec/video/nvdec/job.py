"""What a CPU worker prepares for NVDEC, which is given nothing that has not been checked here."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from gdsio._util.columns import Bytes, Ints
from gdsio._util.processes import note_progress
from gdsio.codec.cpu.bad_images import BadImage
from gdsio.codec.video import colour, limits
from gdsio.codec.video.demuxing import Video
from gdsio.codec.video.index import Run
from gdsio.codec.video.nvdec import annex_b, headers, vp9
from gdsio.codec.video.nvdec.declined import DAMAGE, INTERLACED, Declined, require
from gdsio.codec.video.nvdec.library import CODECS, Abilities, Format
from gdsio.codec.video.pyav import decode_keyframe
from gdsio.codec.video.pyav_frames import samples_of, tags_of

_BITS = {"yuv420p": 8, "yuvj420p": 8, "yuv420p10le": 10}
_PACKETS = {"H.264": annex_b, "HEVC": annex_b, "VP9": vp9}
_HOLE = bytes(64)  # which an unfinished download leaves
_CHECKED_ROWS = 4


class Packet(NamedTuple):
    number: int
    data: bytes
    has_frame: bool


@dataclass(frozen=True)
class Job:
    format: Format
    size: tuple[int, int]  # as stored
    orientation: int
    weights: colour.Weights
    runs: list[list[Packet]]  # each from a keyframe
    wanted: Ints  # the packet of each chosen frame
    # Some rows of the first packet's RGB as FFmpeg decodes it. They show if a reused decoder crops or scales.
    known_rows: dict[int, Bytes]


def prepare(video: Video, frames: Ints, abilities: Abilities, *, turn: bool = True) -> Job:
    """Raises Declined."""
    require(video.codec in CODECS, f"{video.codec} clips")
    try:
        return _prepare(video, frames, abilities, turn)
    except (BadImage, ValueError, IndexError) as error:  # the last two from a header that ends early
        raise Declined(DAMAGE) from error


def _prepare(video: Video, frames: Ints, abilities: Abilities, turn: bool) -> Job:
    runs = video.runs(frames)
    keyframe, orientation = decode_keyframe(video, runs[0].packets[0])
    limits.check_size(keyframe.width, keyframe.height, len(video.packets), video.max_pixels)
    format, weights = _format(video.codec, keyframe, abilities), colour.weights_of(*tags_of(keyframe))
    return Job(
        format,
        (keyframe.width, keyframe.height),
        orientation if turn else 1,
        weights,
        _runs(video, runs),
        video.index.packets[frames],
        _some_rows(keyframe, format.bits, weights),
    )


def _format(codec: str, frame: Any, abilities: Abilities) -> Format:
    format = Format(codec, _BITS.get(frame.format.name, 0))
    require(format in abilities.sides, f"{codec} clips with {frame.format.name} pixels on this GPU")
    require(not frame.interlaced_frame, INTERLACED)
    require(not (frame.width % 2 or frame.height % 2), "clips with an odd width or height")
    widths, heights = abilities.sides[format]
    sizes = f"{widths[0]}x{heights[0]} to {widths[-1]}x{heights[-1]}"
    require(frame.width in widths and frame.height in heights, f"{codec} clips outside {sizes}")
    return format


def _runs(video: Video, runs: Sequence[Run]) -> list[list[Packet]]:
    packets = []
    for run in runs:
        video.check(run)
    for packet in headers.checked(video, _PACKETS[video.codec].packets_of(video, runs)):
        require(_HOLE not in packet, DAMAGE)
        packets.append(packet)
        note_progress()
    data, is_shown = iter(packets), video.bitstream.is_shown
    return [
        [Packet(number, next(data), is_shown(memoryview(video.packets[number]))) for number in run.packets]
        for run in runs
    ]


def _some_rows(frame: Any, bits: int, weights: colour.Weights) -> dict[int, Bytes]:
    planes, rows = [samples_of(plane, bits) for plane in frame.planes], {}
    for row in np.linspace(0, frame.height - 1, _CHECKED_ROWS, dtype=int).tolist():
        places = zip(planes, (row, row // 2, row // 2), strict=True)
        y, u, v = (colour.to_8_bits(plane[at : at + 1], bits) for plane, at in places)
        rows[row] = colour.to_rgb(y, u, v, weights).ravel()
    return rows
