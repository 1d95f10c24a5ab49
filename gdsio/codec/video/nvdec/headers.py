"""Has FFmpeg read every field of every header, since NVDEC takes values that are out of range."""

from collections.abc import Iterable, Iterator

from gdsio.codec.video.demuxing import Video
from gdsio.codec.video.library import padded_packet, rejecting, require

# With no options these change nothing, but they parse all that comes before the compressed blocks.
_FILTERS = {"H.264": "h264_metadata", "HEVC": "hevc_metadata", "VP9": "vp9_metadata"}


def checked(video: Video, packets: Iterable[bytes]) -> Iterator[bytes]:
    """The same packets, which are framed for NVDEC. Raises BadImage."""
    av = require()
    with rejecting(video.codec, "a header is broken"):
        parser = av.BitStreamFilterContext(_FILTERS[video.codec], video.stream.codec_context.codec)
        for packet in packets:
            parser.filter(padded_packet(packet))
            yield packet
