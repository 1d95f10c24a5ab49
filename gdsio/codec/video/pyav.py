"""Decoding on the CPU, with FFmpeg's decoders."""

import functools
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

from PIL import Image

from gdsio._util.columns import Ints
from gdsio._util.processes import note_progress
from gdsio.codec.cpu.bad_images import BadImage, damaged, unsupported
from gdsio.codec.cpu.metadata import upright
from gdsio.codec.video import limits
from gdsio.codec.video.canaries import USUAL_BUFFERS, Canaries
from gdsio.codec.video.demuxing import Video
from gdsio.codec.video.index import Run
from gdsio.codec.video.library import rejecting, require, side_data
from gdsio.codec.video.orientation import IDENTITY, orientation_of
from gdsio.codec.video.pyav_frames import RgbConverter
from gdsio.errors import RejectCode

Result = TypeVar("Result")

_MOST_CODED_PIXELS = 2 * limits.MAX_FRAME_PIXELS  # FFmpeg counts its padding too


def decode_frames(
    video: Video, frames: Ints, finish: Callable[[Image.Image], Result], *, turn: bool = True
) -> list[Result]:
    """What `finish` makes of each frame's RGB image, which with `turn` is upright. All have one size.

    Only one image exists at a time. A frame that is asked for twice is finished once.
    """
    wanted = video.index.packets[frames].tolist()

    def decode(runs: list[Run], *, bare: bool) -> dict[int, Result]:
        images = _Decoder(video, runs, turn, bare).images(set(wanted))
        return {packet: finish(image) for packet, image in images}

    try:
        done = decode(video.runs(frames), bare=False)
    except BadImage as error:
        if error.reason.code != RejectCode.DAMAGED:
            raise
        # What a container calls a keyframe may need more, as with intra refresh. Or only metadata is bad.
        done = decode([video.run_from_start(frames)], bare=True)
    return [done[packet] for packet in wanted]


def decode_keyframe(video: Video, packet: int) -> tuple[Any, int]:
    """PyAV's frame, which has all that the container and the bitstream say, and the video's orientation."""
    frames = list(_Decoder(video, [Run([packet], [])], turn=True, bare=False).frames([packet]))
    if len(frames) != 1 or frames[0].is_corrupt:
        raise damaged(video.codec, "a keyframe cannot be decoded by itself")
    return frames[0], _orientation(frames[0])


class _Decoder:
    def __init__(self, video: Video, runs: Sequence[Run], turn: bool, bare: bool) -> None:
        self._runs, self._bare, self._previous = runs, bare, -1
        self._video, self._to_rgb, self._context = video, RgbConverter(), video.new_codec_context()
        self._orientation = None if turn else 1
        self._size: tuple[int, int] | None = None
        # `explode` stops at an error, instead of concealing it. But after a recovery point it also stops at
        # the release of a frame from before it, so there the frames' own flags have to tell.
        checks = "crccheck" if any(map(video.starts_at_recovery_point, runs)) else "crccheck+explode"
        self._context.options = {"err_detect": checks, "max_pixels": str(_MOST_CODED_PIXELS)}
        self._context.thread_count = 1
        self._context.reorder_depth = video.index.reorder_depth  # or H.264 drops frames as it finds out
        self._canaries = Canaries(self._context) if video.bitstream.may_skip_blocks else None
        if self._canaries:  # a packet that gives no frame would waste a buffer
            self._runs = [
                Run([at for at in run.packets if at not in video.undecodable], run.shown) for run in runs
            ]

    def images(self, wanted: set[int]) -> Iterator[tuple[int, Image.Image]]:
        if self._canaries:
            longest = max((run.packets for run in self._runs), key=len)
            self._canaries.collect(self.frames(longest[:USUAL_BUFFERS]))
        for run in self._runs:
            yield from self._images_of(run, wanted)
        if self._canaries and self._canaries.ran_out:  # it has collected enough buffers by now
            for run in self._runs:
                deque(self.frames(run.packets), 0)
        if self._canaries and self._canaries.saw_canary:
            raise damaged(self._video.codec, "part of a frame is missing")

    def _images_of(self, run: Run, wanted: set[int]) -> Iterator[tuple[int, Image.Image]]:
        for frame in self._checked_frames(run):
            if self._orientation is None:
                self._orientation = _orientation(frame)
            if frame.pts in wanted:
                self._check_size(frame.width, frame.height)
                yield frame.pts, upright(self._to_rgb(frame), self._orientation)

    def _checked_frames(self, run: Run) -> Iterator[Any]:
        """Frames that are not wanted are checked too, since the wanted ones are made from them."""
        video, expected = self._video, run.shown[::-1]
        video.check(run)
        for frame in self.frames(run.packets):
            is_shown = frame.pts is not None and video.index.is_shown[frame.pts]
            if frame.is_corrupt:
                which = f"frame {self._number(frame.pts)}" if is_shown else "a hidden frame"
                raise damaged(video.codec, f"{which} has errors")
            if not is_shown:
                continue
            if not expected or frame.pts != expected[-1]:
                break
            expected.pop()
            yield frame
        if expected:
            detail = (
                f"frame {self._number(expected[-1])} is missing, or does not come when its timestamp says"
            )
            raise damaged(video.codec, detail)

    def frames(self, packets: list[int]) -> Iterator[Any]:
        """Each has its packet's number as its `pts`."""
        video, context = self._video, self._context
        decode = (self._canaries or context).decode
        with rejecting(video.codec, "its frames cannot be decoded"):
            context.open(strict=False)
            context.flush_buffers()
            for number in packets:
                packet = video.packet_for_decoder(number, self._previous, bare=self._bare)
                if self._orientation is None:
                    packet.set_sidedata(_no_turn())
                self._previous = number
                yield from decode(packet)
                note_progress()
            yield from decode(None)

    def _check_size(self, width: int, height: int) -> None:
        if not self._size:  # the container may have claimed another
            limits.check_size(width, height, len(self._video.packets), self._video.max_pixels)
            self._size = width, height
        if self._size != (width, height):
            sizes = "{}x{} to {}x{}".format(*self._size, width, height)
            raise unsupported(f"a video whose size changes from {sizes}, which gdsio does not read")

    def _number(self, packet: int) -> int:
        return int((self._video.index.packets == packet).argmax())


@functools.cache
def _no_turn() -> Any:
    """A packet's display matrix comes after the container's, and before the bitstream's.

    That last is often on the first frame alone, so it would turn a clip or not by which frames were chosen.
    """
    return side_data("display_matrix", IDENTITY)


def _orientation(frame: Any) -> int:
    # `frame.side_data` would form a cycle, and keep the decoder's buffers until Python next collects.
    found = require().sidedata.sidedata.SideDataContainer(frame)[:]  # by name, PyAV gives the last
    return next((orientation_of(bytes(each)) for each in found if each.type.name == "DISPLAYMATRIX"), 1)
