"""Videos that the tests encode, in which each frame shows its own number, and PyAV's reading of them."""

import functools
import io
import os
from fractions import Fraction

import numpy as np
import pytest

os.environ.setdefault("SVT_LOG", "0")

BITS = 12
ENCODERS = {
    "h264": ("libx264", {"preset": "veryfast", "x264-params": "b-adapt=0:bframes=3:scenecut=0"}),
    "hevc": ("libx265", {"preset": "ultrafast", "x265-params": "log-level=none:pools=none:open-gop=0"}),
    "vp9": ("libvpx-vp9", {"cpu-used": "8", "crf": "20", "b": "0"}),
    "av1": ("libsvtav1", {"preset": "12", "svtav1-params": "lp=1"}),
    "vp8": ("libvpx", {"cpu-used": "8"}),
    "mpeg4": ("mpeg4", {"bf": "2", "qmax": "4"}),
    "mjpeg": ("mjpeg", {"strict": "-1"}),
    "prores": ("prores", {}),
    "ffv1": ("ffv1", {}),
}


def pyav():
    return pytest.importorskip("av")


def drawn(number, size=(96, 64)):
    """The top half has the number in binary. The bottom half has smooth colours that move."""
    width, height = size
    x, y = np.meshgrid(np.arange(width) / width, np.arange(height) / height)
    waves = [np.sin(5 * x + number / 5), np.sin(4 * y - number / 7), np.sin(3 * (x + y) + number / 3)]
    rgb = 128 + 100 * np.dstack(waves)
    rgb[: height // 2] = 30 + 195 * (number >> (x[: height // 2, :, None] * BITS).astype(int) & 1)
    return rgb.astype(np.uint8)


def number_in(rgb):
    rgb = np.asarray(rgb)
    row = rgb[rgb.shape[0] // 4, ((np.arange(BITS) + 0.5) * rgb.shape[1] / BITS).astype(int), 1]
    return int((row > 128) @ (1 << np.arange(BITS)))


@functools.cache
def video(
    count=30,
    codec="h264",
    format="mp4",
    *,
    first=0,
    size=(96, 64),
    gop=12,
    params="",
    pixels="yuv420p",
    tags=None,
    times=None,
    turn=None,
    muxing=(),
    sound=False,
    draw=drawn,
):
    """`times` are in thirtieths of a second, `tags` a matrix and a range, and `turn` a display rotation."""
    av, file = pyav(), io.BytesIO()
    encoder, options = ENCODERS[codec]
    options = {
        name: f"{own}:{params}" if params and "params" in name else own for name, own in options.items()
    }
    with av.open(file, "w", format=format, options=dict(muxing)) as output:
        stream = output.add_stream(encoder, 30, options=options)
        context = stream.codec_context
        context.width, context.height, context.pix_fmt = *size, pixels
        context.gop_size, context.thread_count, context.time_base = gop, 1, Fraction(1, 30)
        if tags:
            context.colorspace, context.color_range = tags
        if turn:
            stream.set_display_rotation(*turn)
        if sound:
            _add_sound(output, "libopus" if format == "webm" else "aac")
        for number, time in enumerate(times or range(count), first):
            frame = av.VideoFrame.from_ndarray(draw(number, size)).reformat(format=pixels, threads=1)
            frame.pts, frame.time_base = time, context.time_base
            if tags:
                frame.colorspace, frame.color_range = tags
            output.mux(stream.encode(frame))
        output.mux(stream.encode(None))
    return file.getvalue()


def sound_only(format="mp4"):
    with pyav().open(file := io.BytesIO(), "w", format=format) as output:
        _add_sound(output, "aac")
    return file.getvalue()


def remuxed(data, format="mp4", change=lambda packets: packets, **options):
    """The same packets in another container, after `change` has had the list of them."""
    av, file = pyav(), io.BytesIO()
    with av.open(io.BytesIO(data)) as source, av.open(file, "w", format=format, options=options) as output:
        stream = output.add_stream_from_template(source.streams.video[0], opaque=True)
        for packet in change([packet for packet in source.demux(video=0) if packet.size]):
            packet.stream = stream
            output.mux(packet)
    return file.getvalue()


def index_first(data):
    """An MP4 with its moov box before its frames, as `-movflags faststart` leaves it."""
    start = data.rindex(b"moov") - 4
    head, movie = int.from_bytes(data[:4]), bytearray(data[start:])
    table = movie.index(b"stco") + 8
    offsets = np.frombuffer(movie, ">u4", int.from_bytes(movie[table : table + 4]), table + 4)
    offsets += len(movie)
    return data[:head] + bytes(movie) + data[head:start]


def reference(data):
    """Every frame, as PyAV decodes them from the start."""
    with pyav().open(io.BytesIO(data)) as file:
        file.streams.video[0].codec_context.thread_count = 1
        return np.stack([frame.to_ndarray(format="rgb24", threads=1) for frame in file.decode(video=0)])


def _add_sound(output, encoder):
    stream = output.add_stream(encoder, 48_000, layout="mono")
    frame = pyav().AudioFrame.from_ndarray(np.zeros((1, 24_000), np.float32), "fltp", "mono")
    frame.sample_rate, frame.pts = 48_000, 0
    output.mux(stream.encode(frame) + stream.encode(None))
