"""Each frame, sought by itself, is the one that PyAV gives when it decodes from the start."""

import io
import struct

import numpy as np
import pytest

from gdsio.codec.video import choose_frames
from gdsio.codec.video.index import FrameIndex
from gdsio.options import FrameChoice
from tests.codec.video.decoding import decoded, opened, packet_spans, refusal
from tests.videos import drawn, index_first, number_in, pyav, reference, remuxed, video


def earlier_by(frames):
    def change(packets):
        for packet in packets:
            ticks = int(frames / (30 * packet.time_base))
            packet.pts, packet.dts = packet.pts - ticks, packet.dts - ticks
        return packets

    return change


def from_second_keyframe(packets):
    return packets[[at for at, packet in enumerate(packets) if packet.is_keyframe][1] :]


def open_gop(codec):
    return video(30, codec, params="open-gop=1", gop=10)


def joined():
    """Two parts with other parameter sets, which the MP4 holds as two sample descriptions."""
    av, file = pyav(), io.BytesIO()
    parts = video(12, params="bframes=0"), video(12, first=12, params="bframes=0:cabac=0:qp=30")
    with av.open(io.BytesIO(parts[0])) as first, av.open(io.BytesIO(parts[1])) as second:
        packets = [packet for part in (first, second) for packet in part.demux() if packet.size]
        extradata = second.streams[0].codec_context.extradata
        side = av.packet.PacketSideData(
            av.packet.packet_sidedata_type_from_literal("new_extradata"), len(extradata)
        )
        side.update(extradata)
        packets[12].set_sidedata(side)
        with av.open(file, "w", format="mp4") as output:
            stream = output.add_stream_from_template(first.streams[0])
            for number, packet in enumerate(packets):
                packet.stream, packet.pts, packet.dts = stream, number * 512, number * 512
                output.mux(packet)
    return file.getvalue()


def edited(*parts):
    """An MP4 whose edit list shows so many frames from each start. Its index is last, so it can grow."""
    data = bytearray(video())
    table = data.rindex(b"elst") + 8
    entries = [struct.pack(">III", count * 1000 // 30, 512 * (start + 2), 1 << 16) for start, count in parts]
    data[table : table + 16] = len(parts).to_bytes(4) + b"".join(entries)
    for kind in (b"moov", b"trak", b"edts", b"elst"):
        at = data.rindex(kind, 0, table) - 4
        data[at : at + 4] = (int.from_bytes(data[at : at + 4]) + 12 * (len(parts) - 1)).to_bytes(4)
    return bytes(data)


def beginning_with(packet, units):
    new = pyav().Packet(units + bytes(packet))
    for name in ("pts", "dts", "duration", "time_base", "is_keyframe"):
        setattr(new, name, getattr(packet, name))
    return new


def sized(unit):
    return len(unit).to_bytes(4) + unit


def with_bad_messages(packets):
    return [beginning_with(each, sized(b"\x06\x05\x40 is shorter than it says\x80")) for each in packets]


def joined_in_band(codec, format, **other):
    """Only the first packet of the second part has its parameters, with which its second GOP differs."""
    second = dict(first=2, gop=3, **other)
    raw = video(6, codec, format, **second)
    if codec == "mpeg4":
        parameters = raw[: raw.index(b"\0\0\1\xb3")]
    else:
        units = raw.split(b"\0\0\1")[1 : 3 + (codec == "hevc")]
        parameters = b"".join(sized(unit.rstrip(b"\0")) for unit in units)

    def append(packets):
        with pyav().open(io.BytesIO(video(6, codec, **second))) as file:
            first, *rest = earlier_by(-6)([packet for packet in file.demux() if packet.size])
            return [*packets, beginning_with(first, parameters), *rest]

    return remuxed(video(2, codec), "mp4", append)


def without_keyframe_table(data):
    return data.replace(b"stss", b"free")


def cut_at_time_zero(packets):
    """As `ffmpeg -ss` does it, so the frames that lead the keyframe come before 0."""
    return earlier_by(10)(from_second_keyframe(packets))


def after_a_still(format):
    av, file = pyav(), io.BytesIO()
    still = video(1, "mjpeg", "mov", pixels="yuvj420p", first=99)
    with (
        av.open(io.BytesIO(still)) as cover,
        av.open(io.BytesIO(video(3))) as clip,
        av.open(file, "w", format=format) as output,
    ):
        streams = {each: output.add_stream_from_template(each.streams[0]) for each in (cover, clip)}
        for source, stream in streams.items():
            for packet in list(source.demux())[:-1]:
                packet.stream = stream
                output.mux(packet)
    return file.getvalue()


# Each has the numbers that its frames show.
VIDEOS = {
    "H.264 in MP4, with sound": (lambda: video(sound=True), range(30)),
    "H.264 in MOV": (lambda: remuxed(video(15), "mov"), range(15)),
    "H.264 in MKV, with sound": (lambda: video(format="matroska", sound=True), range(30)),
    "HEVC in MP4": (lambda: video(codec="hevc"), range(30)),
    "HEVC in MKV": (lambda: remuxed(video(codec="hevc"), "matroska"), range(30)),
    "VP9 in WebM": (lambda: video(30, "vp9", "webm"), range(30)),
    "VP9 in MP4": (lambda: remuxed(video(30, "vp9", "webm")), range(30)),
    "AV1 in MP4": (lambda: video(codec="av1"), range(30)),
    "AV1 in WebM": (lambda: remuxed(video(codec="av1"), "webm"), range(30)),
    "VP8": (lambda: video(15, "vp8", "webm"), range(15)),
    "MPEG-4": (lambda: video(codec="mpeg4"), range(30)),
    "Motion JPEG": (lambda: video(3, "mjpeg", "mov", pixels="yuvj420p"), range(3)),
    "one frame": (lambda: video(1), range(1)),
    "no B-frames": (lambda: video(15, params="bframes=0"), range(15)),
    "open GOP, H.264": (lambda: open_gop("h264"), range(30)),
    "open GOP, HEVC": (lambda: open_gop("hevc"), range(30)),
    "cut open GOP, H.264": (
        lambda: remuxed(open_gop("h264"), "matroska", from_second_keyframe),
        range(10, 30),
    ),
    "cut open GOP, HEVC": (
        lambda: remuxed(open_gop("hevc"), "matroska", from_second_keyframe),
        range(10, 30),
    ),
    "cut before frames that lead a keyframe, but need nothing else": (
        lambda: remuxed(
            video(30, "hevc", params="radl=2:min-keyint=12:scenecut=0"), "matroska", from_second_keyframe
        ),
        range(10, 30),
    ),
    "cut between keyframes": (lambda: remuxed(video(), "matroska", lambda all: all[5:]), range(12, 30)),
    "temporal layers": (lambda: video(30, "hevc", params="temporal-layers=3"), range(30)),
    "intra refresh": (lambda: video(params="intra-refresh=1"), range(30)),
    "edit list": (lambda: remuxed(video(), "mp4", earlier_by(7)), range(7, 30)),
    "two edits": (lambda: edited((17, 9), (3, 6)), [*range(17, 26), *range(3, 9)]),
    "bad SEI messages": (lambda: remuxed(video(15), "mp4", with_bad_messages), range(15)),
    "variable rate": (lambda: video(times=tuple(np.cumsum([1, 1, 5, 1, 9, 2] * 3).tolist())), range(18)),
    "fragments": (lambda: remuxed(video(), movflags="frag_keyframe+empty_moov"), range(30)),
    "fragments with an index": (
        lambda: remuxed(video(6, gop=2), movflags="dash+frag_keyframe"),
        range(6),
    ),
    "index first": (lambda: index_first(video(3)), range(3)),
    "live WebM": (lambda: remuxed(video(30, "vp9", "webm"), "webm", live="1"), range(30)),
    "a camera's trailer": (lambda: video(3) + b"\x7fSEFH and more", range(3)),
    "joined": (joined, range(24)),
    "joined in band, H.264": (lambda: joined_in_band("h264", "h264", params="chroma-qp-offset=6"), range(8)),
    "joined in band, HEVC": (lambda: joined_in_band("hevc", "hevc", params="cbqpoffs=6"), range(8)),
    "no table of keyframes": (lambda: without_keyframe_table(video(6, "mpeg4")), range(6)),
    "cut with frames before time 0": (
        lambda: remuxed(open_gop("hevc"), "matroska", cut_at_time_zero, avoid_negative_ts="disabled"),
        range(10, 30),
    ),
}


@pytest.mark.parametrize("name", VIDEOS)
def test_frame_n_is_the_nth_shown(name):
    make, numbers = VIDEOS[name]
    expected = reference(data := make())
    assert list(map(number_in, expected)) == list(numbers)
    assert np.array_equal(decoded(data), expected)
    several = np.sort(np.random.default_rng(0).integers(len(numbers), size=(4, 4))).tolist()
    for frames in [[frame] for frame in range(len(numbers))] + several:
        assert np.array_equal(decoded(data, frames), expected[frames]), frames


@pytest.mark.parametrize("codec", ["h264", "hevc"])
def test_only_what_a_frame_needs_is_decoded(codec):
    """GOPs of 12, in which P-frames are four apart, and the middle B-frame alone is referred to."""
    with opened(video(codec=codec)) as clip:
        frame_of = np.argsort(clip.index.packets)
        runs = [frame_of[run.packets].tolist() for run in clip.runs(np.array([8, 24]))]
    assert runs == [[0, 4, 2, 8], [24]]


def test_b_frames_stamped_in_stored_order_never_give_another_frame():
    def stamp(packets):
        for packet in packets:
            packet.pts = packet.dts = packet.dts + 1024
        return packets

    data = remuxed(video(), "mp4", stamp)
    assert number_in(decoded(data, [12])[0]) == 12
    for frame in range(1, 12):
        assert "timestamp" in refusal(data, [frame]).message


def test_errors_in_a_frame_that_an_edit_hides_still_count():
    data = bytearray(remuxed(open_gop("h264"), "mp4", earlier_by(13)))
    with opened(data) as clip:
        span = packet_spans(data)[clip.runs(np.array([0]))[0].packets[0]]
    data[span.stop - 50 : span.stop] = bytes(50)
    assert refusal(data, [0]).code == "damaged"


@pytest.mark.parametrize("format", ["mp4", "matroska"])
def test_a_track_of_one_frame_is_cover_art(format):
    assert np.array_equal(decoded(after_a_still(format)), reference(video(3)))


def test_a_joined_mpeg4_video_takes_the_size_of_its_part():
    data = joined_in_band("mpeg4", "m4v", size=(128, 64))
    part = video(6, "mpeg4", first=2, gop=3, size=(128, 64))
    assert np.array_equal(decoded(data, [5]), reference(part)[[3]])


def test_tags_need_not_be_utf_8():
    assert b"Lavf" in video(3)
    assert np.array_equal(decoded(video(3).replace(b"Lavf", b"\xff\xfevf")), reference(video(3)))


def test_times_count_from_the_first_frame_shown():
    with opened(video(times=(3, 4, 9, 30), format="matroska")) as clip:
        assert clip.index.times == pytest.approx([0, 1 / 30, 0.2, 0.9], abs=1e-3)
    with opened(remuxed(video(), "mp4", earlier_by(7))) as clip:
        assert (clip.index.times[1], clip.index.duration) == pytest.approx((1 / 30, 23 / 30))


@pytest.mark.parametrize("degrees", [0, 90, 180, 270])
@pytest.mark.parametrize("mirror", [False, True])
def test_rotation_and_mirror_are_applied_once(degrees, mirror):
    """PyAV's rotation is counterclockwise, and its mirror follows that."""
    data = video(2, turn=(degrees, mirror))
    stored = reference(data)
    turned = np.rot90(stored, degrees // 90, (1, 2))
    assert np.array_equal(decoded(data), turned[:, :, ::-1] if mirror else turned)
    assert np.array_equal(decoded(data, turn=False), stored)


def test_a_phones_portrait_video_is_turned_clockwise():
    data = bytearray(video(2))
    matrix = data.rindex(b"tkhd") + 44
    data[matrix : matrix + 20] = np.array([0, 1 << 16, 0, -1 << 16, 0], ">i4").tobytes()
    assert np.abs(decoded(data)[1] - np.rot90(drawn(1), -1).astype(int)).mean() < 6


@pytest.mark.parametrize("turn", [None, (180, False)])
def test_only_the_containers_matrix_turns_frames(turn):
    message = sized(b"\x06\x2f\x03\x08\x00\x09\x80")  # a quarter turn
    plain = video(2, turn=turn)
    data = remuxed(plain, "mp4", lambda all: [beginning_with(all[0], message), *all[1:]])
    with pyav().open(io.BytesIO(data)) as file:
        assert next(file.decode()).side_data["DISPLAYMATRIX"] is not None
    assert np.array_equal(decoded(data), decoded(plain))


def steady(count, rate=30):
    return FrameIndex.of(np.arange(count), np.ones(count, bool), np.array([0]), 1 / rate, 0)


@pytest.mark.parametrize(
    ("total", "options", "expected"),
    [
        (300, {"frames": 10}, list(range(15, 300, 30))),
        (7, {"frames": 3}, [1, 3, 5]),
        (4, {"frames": 4}, [0, 1, 2, 3]),
        (3, {"frames": 5}, [0, 1, 2, 2, 2]),
        (3, {"frames": 5, "random_start": True}, [0, 1, 2, 2, 2]),
        (20, {"frames": 4, "frame_step": 3}, [5, 8, 11, 14]),
        (6, {"frames": 4, "frame_step": 3}, [0, 3, 5, 5]),
        (91, {"fps": 1}, [0, 30, 60, 90]),
        (90, {"fps": 1}, [0, 30, 60]),
        (30, {"fps": 4}, [0, 7, 15, 22]),
        (4, {"fps": 100}, [0, 1, 2, 3]),
        (1, {"fps": 0.01}, [0]),
    ],
)
def test_the_choice_of_frames(total, options, expected):
    assert choose_frames(steady(total), FrameChoice(**options)).tolist() == expected


@pytest.mark.parametrize("start", [0, 1, 2])
def test_a_rate_is_not_upset_by_times_rounded_to_milliseconds(start):
    with opened(remuxed(video(), "matroska", earlier_by(-3 - start))) as clip:
        for step in (1, 2):
            assert choose_frames(clip.index, FrameChoice(fps=30 / step)).tolist() == list(range(0, 30, step))


def test_random_start_reaches_every_frame_of_each_segment_and_every_start():
    def drawn_with(**options):
        choice = FrameChoice(random_start=True, **options)
        return np.array([choose_frames(steady(10), choice, seed) for seed in range(100)])

    assert list(map(set, drawn_with(frames=3).T)) == [{0, 1, 2}, {3, 4, 5}, {6, 7, 8, 9}]
    assert set(map(tuple, drawn_with(frames=3, frame_step=3))) == {(n, n + 3, n + 6) for n in range(4)}
