"""NVDEC gives the CPU's bytes, or declines. With no GPU, a stand-in built on PyAV takes its place."""

import contextlib
import functools
import io
import subprocess
import sys
import threading

import numpy as np
import pytest

from gdsio.codec.cpu import BadImage
from gdsio.codec.video.nvdec import declined, pool, session
from gdsio.codec.video.nvdec.declined import Declined
from tests import videos
from tests.codec.video import test_frames
from tests.codec.video.decoding import Nvdec, decoded, opened, packet_spans, refusal
from tests.codec.video.test_bad_videos import mutants
from tests.videos import number_in, pyav, reference, remuxed

video = functools.partial(videos.video, size=(168, 144))  # NVDEC takes no smaller HEVC
CODECS = ["h264", "hevc", "vp9"]
FOR_THE_CPU = {
    "AV1 in MP4": "AV1 clips",
    "AV1 in WebM": "AV1 clips",
    "VP8": "VP8 clips",
    "MPEG-4": "MPEG-4 clips",
    "Motion JPEG": "Motion JPEG clips",
    "no table of keyframes": "MPEG-4 clips",
    "joined": declined.CHANGES,
    "bad SEI messages": declined.DAMAGE,
}
# Only some choices of frames are.
PARTLY_FOR_THE_CPU = {
    "cut open GOP, H.264": {declined.CUT},
    "cut open GOP, HEVC": {declined.CUT},
    "cut with frames before time 0": {declined.CUT},
    "intra refresh": {declined.DAMAGE, declined.NO_KEYFRAME},
}


@pytest.fixture
def nvdec(nvdec_library):
    with contextlib.closing(Nvdec()) as own:
        yield own


@pytest.fixture
def made(nvdec_library, monkeypatch):
    """The options of each decoder that the library is asked for."""
    calls, create = [], nvdec_library.CreateDecoder
    monkeypatch.setattr(nvdec_library, "CreateDecoder", lambda **own: calls.append(own) or create(**own))
    return calls


@pytest.mark.parametrize("name", test_frames.VIDEOS)
def test_frame_n_is_the_nth_shown(nvdec, name, monkeypatch):
    monkeypatch.setattr(test_frames, "video", video)
    make, numbers = test_frames.VIDEOS[name]
    expected, count, causes = reference(data := make()), len(numbers), []
    several = np.sort(np.random.default_rng(0).integers(count, size=(4, 4))).tolist()
    choices = [list(range(count)), *([frame] for frame in range(count)), *several]
    for frames in choices:
        try:
            assert np.array_equal(nvdec(data, frames), expected[frames]), frames
        except Declined as error:
            causes.append(str(error))
    if name in FOR_THE_CPU:
        assert causes == [FOR_THE_CPU[name]] * len(choices)
    else:
        assert set(causes) <= PARTLY_FOR_THE_CPU.get(name, set()) and len(causes) < len(choices)


@pytest.mark.parametrize(
    "options",
    [
        {"tags": (1, 1)},
        {"tags": (1, 2)},
        {"pixels": "yuvj420p"},
        {"size": (322, 242), "params": "ref=16:bframes=8:slices=3"},
        {"params": "bframes=0:cabac=0:8x8dct=0:weightp=0", "gop": 40},
        {"codec": "hevc", "pixels": "yuv420p10le", "tags": (9, 1), "size": (322, 242)},
        {"codec": "hevc", "params": "scaling-list=default:log2-max-poc-lsb=4", "gop": 40},
        {"codec": "hevc", "params": "bframes=0:repeat-headers=1"},
        {"codec": "vp9", "tags": (1, 2), "size": (322, 242)},
    ],
    ids=str,
)
def test_pixels_are_the_cpus(nvdec, options):
    data, frames = video(40, **options), [1, 1, 14, 39]
    assert np.array_equal(nvdec(data, frames), decoded(data, frames))


def test_every_level_is_converted_as_on_the_cpu(nvdec):
    def noise(number, size):
        return np.random.default_rng(number).integers(0, 2, (*size[::-1], 3), np.uint8) * 255

    for options in ({}, {"codec": "hevc", "pixels": "yuv420p10le", "tags": (1, 2)}):
        found = nvdec(data := video(3, draw=noise, **options))
        assert np.array_equal(found, decoded(data)) and len(np.unique(found)) == 256


def test_only_what_a_frame_needs_is_sent(nvdec):
    for codec in ("h264", "hevc"):
        assert list(map(len, nvdec.job(video(codec=codec), [8, 24]).runs)) == [4, 1]


@pytest.mark.parametrize("codec", CODECS)
def test_one_decoder_serves_many_sizes(nvdec, made, codec):
    sizes = [(320, 240), (450, 250), (256, 456), (456, 256), (640, 360), (168, 144), (320, 240)]
    for first, size in enumerate(sizes):
        data = video(3, codec, size=size, first=first)
        assert np.array_equal(nvdec(data), reference(data))
    assert len(made) == 1


@pytest.mark.parametrize("codec", ["h264", "hevc"])
def test_sizes_that_differ_only_in_their_crop_keep_a_decoder_each(nvdec, made, codec):
    for size in 2 * [(450, 250), (456, 256)]:
        assert np.array_equal(nvdec(data := video(3, codec, size=size)), reference(data))
    assert len(made) == 2


@pytest.mark.parametrize("codec", ["h264", "hevc"])
def test_one_decoder_serves_more_references_than_it_was_made_for(nvdec, made, codec):
    for params in ("ref=1:bframes=0", "ref=16:bframes=8" if codec == "h264" else "ref=6", "ref=2"):
        data, frames = video(30, codec, params=params, gop=30), [10, 21, 29]
        assert np.array_equal(nvdec(data, frames), reference(data)[frames])
    assert len(made) == 1


def test_a_decoder_is_replaced_after_many_sizes(nvdec, made, monkeypatch):
    monkeypatch.setattr("gdsio.codec.video.nvdec.decoder._MOST_RESIZES", 3)
    for size in 2 * [(320, 240), (320, 240), (168, 144)]:
        assert np.array_equal(nvdec(data := video(12, size=size)), reference(data))
    assert len(made) == 2


def test_a_larger_decoder_replaces_an_idle_smaller_one(nvdec, made):
    for size in [(320, 240), (704, 144), (320, 240)]:
        assert np.array_equal(nvdec(data := video(2, size=size)), reference(data))
    assert len(made) == 2 and sum(each.name == "gdsio-nvdec" for each in threading.enumerate()) == 1


def test_idle_decoders_make_room(nvdec, made, monkeypatch):
    monkeypatch.setattr(pool, "_MOST_BYTES", 180 << 20)  # for two
    nvdec.pool = pool.DecoderPool(nvdec.gpu)
    for codec in ("h264", "hevc", "h264", "vp9", "h264", "hevc"):
        assert number_in(nvdec(video(3, codec), [2])[0]) == 2
    assert [each["codec"].name for each in made] == ["H264", "HEVC", "VP9", "HEVC"]
    with pytest.raises(Declined, match="free memory"):
        nvdec(video(1, size=(3000, 2000)))


def test_frames_come_in_groups_that_fit_one_buffer(nvdec, monkeypatch):
    monkeypatch.setattr(session, "GROUP_BYTES", 0)  # leaves room for two of these
    data, frames = video(8, size=(640, 320)), [1, 2, 3, 3, 4, 5, 7]
    assert np.array_equal(nvdec(data, frames), reference(data)[frames])


def test_a_decoder_that_shifts_its_frames_is_found_out(nvdec, monkeypatch):
    to_rgb = session.Session._to_rgb

    def shifted(self, job, frame, rgb):
        self._stream.clear(rgb)
        to_rgb(self, job, frame, rgb[3:])

    monkeypatch.setattr(session.Session, "_to_rgb", shifted)
    with pytest.raises(Declined, match="differently from FFmpeg"):
        nvdec(video(), [5])


def then_larger(codec):
    def append(packets):
        with pyav().open(io.BytesIO(video(2, codec, size=(192, 144), times=(30, 31)))) as larger:
            return [*packets, *(packet for packet in larger.demux() if packet.size)]

    return remuxed(video(30, codec), "mp4", append)


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: video(3, pixels="yuv444p"), "yuv444p pixels"),
        (lambda: video(3, "hevc", size=(96, 64)), "outside 144x144"),
        (lambda: video(3, "vp9", size=(169, 145)), "odd"),
        (lambda: video(3, params="interlaced=1"), "interlaced"),
        (lambda: video(3, params="fake-interlaced=1"), "interlaced"),
        (lambda: video(3, params="crop-rect=0,2,0,0"), "rare"),
        (lambda: video(3, params="qp=0"), "rare"),
        (lambda: then_larger("vp9"), "changes"),
    ],
)
def test_what_would_come_out_otherwise_is_declined(nvdec, make, cause):
    with pytest.raises(Declined, match=cause):
        nvdec(make())


@pytest.mark.parametrize("codec", ["h264", "hevc"])
def test_b_frames_stamped_in_stored_order_are_declined(nvdec, codec):
    def stamp(packets):
        for packet in packets:
            packet.pts = packet.dts = packet.dts + 1024
        return packets

    data = remuxed(video(codec=codec), "mp4", stamp)
    assert number_in(nvdec(data, [12])[0]) == 12
    for frame in range(1, 12):
        with pytest.raises(Declined):
            nvdec(data, [frame])


@pytest.mark.parametrize("params", ["", "open-gop=1"])
@pytest.mark.parametrize("codec", ["h264", "hevc"])
def test_a_lost_frame_is_never_concealed(nvdec, codec, params):
    data = video(codec=codec, params=params, gop=10)
    good, causes = {frame.tobytes() for frame in reference(data)}, []
    for lost in range(1, 24):
        try:
            frames = nvdec(remuxed(data, "mp4", lambda all, lost=lost: all[:lost] + all[lost + 1 :]))
        except Declined as error:
            causes.append(str(error))
        else:
            assert {frame.tobytes() for frame in frames} <= good
    assert 5 < len(causes) < 23


@pytest.mark.parametrize("codec", CODECS)
def test_a_frame_that_ends_in_zeros_is_declined(nvdec, codec):
    data = video(codec=codec)
    holed, span = bytearray(data), max(packet_spans(data)[1:12], key=lambda span: span.stop - span.start)
    holed[span.stop - 70 : span.stop] = bytes(70)
    with pytest.raises(Declined, match="damaged"):
        nvdec(holed, [11])
    assert np.array_equal(nvdec(holed, [16, 28]), reference(data)[[16, 28]])


@pytest.mark.parametrize(
    ("codec", "place", "bit"),
    [
        pytest.param("h264", 2, 6, id="H.264, a unit longer than its packet"),
        pytest.param("h264", 5, 2, id="H.264, too many references"),
        pytest.param("h264", 8, 2, id="H.264, a quantiser out of range"),
        pytest.param("hevc", 2, 6, id="HEVC, a unit longer than its packet"),
        pytest.param("hevc", 8, 0, id="HEVC, a P-frame with no reference"),
        pytest.param("hevc", 9, 2, id="HEVC, no candidates for merging"),
    ],
)
def test_a_broken_slice_header_never_reaches_nvdec(nvdec, codec, place, bit):
    data = bytearray(video(codec=codec))
    data[packet_spans(bytes(data))[1].start + place] ^= 1 << bit
    assert refusal(data).code == "damaged"
    with pytest.raises(Declined, match="damaged"):
        nvdec.job(data)


def test_frames_with_checksums_are_left_to_the_cpu_to_verify(nvdec):
    data = bytearray(video(codec="hevc", params="hash=1"))
    data[packet_spans(bytes(data))[1].start + 100] ^= 1
    assert refusal(data).code == "damaged"
    with pytest.raises(Declined, match="checksums"):
        nvdec.job(data)


def vp9_parts(data, number):
    """Where a frame's compressed header and its first tile begin, by FFmpeg's trace of its header."""
    av = pyav()
    with opened(data) as clip, av.logging.Capture() as lines:
        trace, level = av.BitStreamFilterContext("trace_headers", clip.stream), av.logging.get_level()
        av.logging.set_level(av.logging.INFO)
        for packet in clip.packets[: number + 1]:
            trace.filter(packet)
        av.logging.set_level(level)
    bit, *_, size = [line.split() for _, _, line in lines if "header_size_in_bytes" in line][-1]
    start = packet_spans(data)[number].start + -(-(int(bit) + 16) // 8)
    return start, start + int(size)


@pytest.mark.parametrize("part", ["header's size", "header's marker", "tile's size", "tile's marker"])
def test_broken_vp9_framing_never_reaches_nvdec(nvdec, part):
    data = video(3, "vp9", size=(640, 144))  # two tiles
    assert np.array_equal(nvdec(data), reference(data))
    header, tile = vp9_parts(data, 2)
    place = {"header's size": header - 2, "header's marker": header, "tile's size": tile}.get(part, tile + 4)
    broken = data[:place] + b"\xff" + data[place + 1 :]
    assert refusal(broken).code == "damaged"
    with pytest.raises(Declined, match="damaged"):
        nvdec.job(broken)


def test_an_error_that_is_concealed_in_an_unwanted_frame_is_noticed(nvdec, made):
    def halve(packets):
        unit = bytes(packets[1])[4:]
        short = pyav().Packet(test_frames.sized(unit[: len(unit) // 2].rstrip(b"\0")))
        short.pts, short.dts, short.time_base = packets[1].pts, packets[1].dts, packets[1].time_base
        return [packets[0], short, *packets[2:]]

    with pytest.raises(declined.Concealed):
        nvdec(remuxed(video(), "mp4", halve), [8])
    assert np.array_equal(nvdec(video(), [8]), reference(video())[[8]]) and len(made) == 1


@pytest.mark.parametrize("frame", [5, 8])
def test_vp9_never_repeats_a_frame_in_place_of_a_damaged_one(nvdec, made, frame):
    def cut(packets):
        short = pyav().Packet(bytes(packets[5])[: vp9_parts(data, 5)[1] - packet_spans(data)[5].start + 4])
        short.pts, short.dts, short.time_base = packets[5].pts, packets[5].dts, packets[5].time_base
        return [*packets[:5], short, *packets[6:]]

    data = video(9, "vp9", size=(400, 300))
    broken = remuxed(data, "mp4", cut)
    assert refusal(broken).code == "damaged"
    with pytest.raises(Declined, match="repeats"):
        nvdec(broken, [frame])
    assert np.array_equal(nvdec(data, [frame]), reference(data)[[frame]]) and len(made) == 1


@pytest.mark.parametrize("options", [[], ["-u"]])
def test_what_c_prints_is_counted_and_still_comes_out(options):
    program = """
import ctypes
from gdsio.codec.video.nvdec.complaints import count
libc = ctypes.CDLL(None)
printf = libc.printf
printf(b"before\\n")
counts = [count(), count(), printf(b"line %d\\n", 1) and count(), count(), printf(b"end\\n") and count()]
libc.setbuf(ctypes.c_void_p.in_dll(libc, "stdout"), None)
counts += [printf(b"unbuffered\\n") and count(), count()]
print([each - counts[0] for each in counts])
"""
    printed = subprocess.check_output([sys.executable, *options, "-c", program], text=True)
    assert printed == "before\nline 1\nend\nunbuffered\n[0, 0, 1, 1, 2, 3, 3]\n"


@pytest.mark.parametrize("count", [40, pytest.param(1000, marks=pytest.mark.slow)])
@pytest.mark.parametrize("codec", CODECS)
def test_a_mutant_is_decoded_or_declined_and_spoils_nothing(nvdec, codec, count):
    data, refused = video(6, codec, gop=3), 0
    nvdec.job(data)
    for mutant in mutants(data, count, seed=count):
        try:
            assert nvdec(mutant).shape[3] == 3
        except (BadImage, Declined):
            refused += 1
        assert np.array_equal(nvdec(data, [4]), reference(data)[[4]])
    assert count / 3 < refused < count
