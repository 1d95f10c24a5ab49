"""A video file's packets, and the index of its frames."""

import bisect
import io
from collections import Counter
from typing import Any

import numpy as np

from gdsio._util.columns import Ints, Mask
from gdsio._util.processes import note_progress
from gdsio._util.threads import Closing
from gdsio.codec.cpu.bad_images import BadImage, damaged, truncated, unsupported
from gdsio.codec.cpu.decoding import Encoded
from gdsio.codec.video import limits
from gdsio.codec.video.bitstream import Bitstream
from gdsio.codec.video.codecs import CODECS
from gdsio.codec.video.containers import container_of
from gdsio.codec.video.index import FrameIndex, Run
from gdsio.codec.video.library import padded_packet, rejecting, require, side_data
from gdsio.errors import RejectCode

# With no protocol nothing else can be opened, and with no codec nothing is decoded while probing.
_OPTIONS = {"protocol_whitelist": "none", "codec_whitelist": "none", "probesize": "32"}
# Matroska has no times before 0, which is where a cut leaves the frames that lead its first keyframe.
_NO_TIME = -(1 << 63)


class Video(Closing):
    """All of a file's video packets, so that seeking never depends on the container's own index.

    Raises BadImage for a file that is not a whole video within the limits.
    """

    def __init__(self, data: Encoded, max_pixels: int) -> None:
        self._content = bytes(data)
        self._container = container_of(self._content)
        self.format, self.max_pixels = self._container.name, max_pixels
        expected = self._container.check(self._content)
        self._file = self._open()
        try:
            self.stream = self._video_stream()
            self.codec, bitstream = _codec_of(self.stream)
            self.bitstream: Bitstream = bitstream(self.stream.codec_context.extradata or b"")
            self._check_size(self.stream.frames)
            self.packets = self._demux(expected)
            self._check_size(len(self.packets))
            self.undecodable: set[int] = set()  # packets after the first keyframe that need earlier ones
            self.index = self._index()
            keyframes = self.index.keyframes.tolist()
            self.joins = [at for at in keyframes if self.packets[at].has_sidedata("new_extradata")]
        except BaseException:
            self.close()
            raise

    def runs(self, frames: Ints) -> list[Run]:
        """The least that a decoder needs for these frames."""
        if self._may_hide_reordering:
            return list(self.index.runs(frames, lambda _: False, beyond=1))
        return list(self.index.runs(frames, lambda at: self.bitstream.is_disposable(self._bytes(at))))

    def run_from_start(self, frames: Ints) -> Run:
        return self.index.run_from_start(frames, beyond=self._may_hide_reordering)

    def check(self, run: Run) -> None:
        """Raise BadImage for damage in these packets that a decoder would pass over."""
        first, stop = run.packets[0], run.packets[-1] + 1
        if self.joins and self.joins[0] < stop:  # the first parameters no longer hold
            return
        if fault := self.bitstream.fault([self._bytes(at) for at in range(first, stop)]):
            raise damaged(self.codec, fault)

    def packet_for_decoder(self, number: int, previous: int, *, bare: bool) -> Any:
        """With the parameters of those skipped since `previous`, and if `bare` without metadata."""
        packet = stored = self.packets[number]
        if rewinds := number <= previous:  # and later parameters may have replaced the first
            previous = -1
        # In videos that were joined, the container gives a later part's parameters with its first packet.
        joins = self.joins[bisect.bisect(self.joins, previous) : bisect.bisect(self.joins, number)]
        skipped = range(joins[-1] if joins else previous + 1, number)
        data = self._bytes(number)
        missed = self.bitstream.missed_parameters(map(self._bytes, skipped), data) if skipped else b""
        # FFmpeg would drop the frame of a packet that is marked as discarded, and with it any sign of errors.
        if bare or missed or joins or rewinds or stored.is_discard:
            packet = padded_packet(missed + (self.bitstream.without_metadata(data) if bare else data))
            packet.is_keyframe = stored.is_keyframe
            for each in stored.iter_sidedata():
                packet.set_sidedata(each)
            if joins:
                packet.set_sidedata(self.packets[joins[-1]].get_sidedata("new_extradata"))
            elif rewinds and (first := self.stream.codec_context.extradata):
                packet.set_sidedata(side_data("new_extradata", first))
        packet.pts, packet.dts = number, None
        return packet

    def starts_at_recovery_point(self, run: Run) -> bool:
        return self.bitstream.is_recovery_point(self._bytes(run.packets[0]))

    def new_codec_context(self) -> Any:
        """An FFmpeg decoder that is not yet open, with all that the container says of the stream."""
        if not self.stream.codec_context.is_open:
            return self.stream.codec_context
        with self._open() as file:
            return file.streams[self.stream.index].codec_context

    def close(self) -> None:
        self._file.close()

    def _open(self) -> Any:
        file, demuxer = io.BytesIO(self._content), self._container.demuxer
        # From version 19, PyAV takes tags that are not UTF-8 without being asked, and has no such option.
        lenient = {"metadata_errors": "replace"} if require().__version__.startswith("18.") else {}
        with rejecting(self.format, "its header cannot be read"):
            return require().open(file, format=demuxer, container_options=_OPTIONS, **lenient)

    def _video_stream(self) -> Any:
        """The first, passing over cover art, which may be marked as such or just be a track of one frame."""
        streams, disposition = self._file.streams, require().stream.Disposition
        marks = disposition.attached_pic | disposition.timed_thumbnails
        tracks = [stream.index for stream in streams.video if not stream.disposition & marks]
        if not tracks:
            holds = "only sound" if streams.audio else "no video track"
            raise BadImage(RejectCode.NOT_AN_IMAGE, f"not a video: it has {holds}")
        return streams[self._first_moving(tracks) if len(tracks) > 1 else tracks[0]]

    def _first_moving(self, tracks: list[int]) -> int:
        counts = Counter[int]()
        with self._open() as file, rejecting(self.format, "its frames cannot be read"):
            for packet in file.demux(*tracks):
                counts[packet.stream_index] += packet.size > 0
                if counts[tracks[0]] > 1:
                    break
                limits.check_length(counts[packet.stream_index])
                note_progress()
        return next((track for track in tracks if counts[track] > 1), tracks[0])

    @property
    def _may_hide_reordering(self) -> bool:
        """Some muxers stamp B-frames in stored order. Only decoding one frame further shows it."""
        return self.bitstream.may_reorder and bool((np.diff(self.index.packets) > 0).all())

    def _bytes(self, packet: int) -> memoryview:
        return memoryview(self.packets[packet])

    def _check_size(self, frames: int) -> None:
        context = self.stream.codec_context
        limits.check_length(frames)
        limits.check_size(context.width, context.height, frames, self.max_pixels)

    def _demux(self, expected: int | None) -> list[Any]:
        for other in self._file.streams:
            if other is not self.stream:
                other.discard = require().stream.Discard.all
        packets = []
        with rejecting(self.format, "its frames cannot be read"):
            for packet in self._file.demux(self.stream):
                if packet.is_corrupt:
                    raise truncated("video", "the file ends inside a frame")
                if packet.size:
                    packets.append(packet)
                if not len(packets) % 4096:
                    limits.check_length(len(packets))
                    note_progress()
        if expected is None:
            entries = self.stream.index_entries
            is_whole = len(packets) >= len(entries) or len(packets) >= sum(each.size > 0 for each in entries)
            expected = len(packets) if is_whole else len(entries)
        if len(packets) < expected:
            detail = f"only {len(packets):,} of its {expected:,} frames can be read"
            raise BadImage(RejectCode.DAMAGED, f"damaged or truncated {self.format}: {detail}")
        if packets and packets[0].has_sidedata("encryption_info"):
            raise unsupported("an encrypted video, which gdsio does not read")
        return packets

    def _index(self) -> FrameIndex:
        packets, can_be = self.packets, self.bitstream.can_be_keyframe
        keyframes = np.flatnonzero([packet.is_keyframe and can_be(memoryview(packet)) for packet in packets])
        if not packets:
            raise BadImage(RejectCode.EMPTY, "a video with no frames")
        if not len(keyframes):
            raise damaged(self.format, "it has no keyframe")
        timestamps = np.array([_NO_TIME if each.pts is None else each.pts for each in packets], np.int64)
        is_shown = self._shown(timestamps, int(keyframes[0]))
        if (timestamps[is_shown] == _NO_TIME).any() or not self.stream.time_base:
            raise damaged(self.format, "its frames have no times")
        if not is_shown.any():
            raise BadImage(RejectCode.EMPTY, "a video that shows none of its frames")
        last = packets[np.flatnonzero(is_shown)[timestamps[is_shown].argmax()]]
        tick = float(self.stream.time_base)
        return FrameIndex.of(timestamps, is_shown, keyframes, tick, max(last.duration or 0, 0) * tick)

    def _shown(self, timestamps: Ints, first: int) -> Mask:
        """A video cut from a longer one may begin with frames that need what was cut off."""
        is_shown = np.array([not packet.is_discard for packet in self.packets])
        if self.bitstream.may_hide:
            is_shown &= [self.bitstream.is_shown(memoryview(packet)) for packet in self.packets]
        is_shown[:first] = False
        for at in range(first + 1, len(timestamps)):
            if timestamps[at] >= timestamps[first]:
                break
            if self.bitstream.needs_earlier(self._bytes(at), self._bytes(first)):
                self.undecodable.add(at)
                is_shown[at] = False
        return is_shown


def _codec_of(stream: Any) -> Any:
    name = stream.codec_context.codec.canonical_name if stream.codec_context else "an unknown codec"
    if name not in CODECS:
        known = ", ".join(title for title, _ in CODECS.values())
        raise unsupported(f"a video in {name}, and gdsio reads only {known}")
    return CODECS[name]
