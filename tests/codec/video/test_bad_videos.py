import ctypes
import errno
import http.server
import io
import random
import struct
import sys
import threading
import time

import numpy as np
import pytest
from PIL import Image

from gdsio.codec.cpu import BadImage
from gdsio.codec.video import library, limits, require
from gdsio.errors import MachineError, UnavailableError
from tests.codec.video.decoding import decoded, opened, packet_spans, refusal
from tests.videos import drawn, index_first, pyav, reference, remuxed, sound_only, video


def png():
    Image.new("RGB", (4, 4)).save(file := io.BytesIO(), "png")
    return file.getvalue()


def patched(data, marker, skip, new):
    at = data.rindex(marker) + skip
    return data[:at] + new + data[at + len(new) :]


def cut_between_fragments():
    data = remuxed(video(), movflags="dash+frag_keyframe")
    return data[: data.rindex(b"moof") - 4]


BAD = {
    "empty": (lambda: b"", "empty", "empty file"),
    "image": (png, "not_an_image", "an image (PNG), not a video"),
    "page": (lambda: b"<html><body>", "not_an_image", "an HTML page, not a video"),
    "pointer": (lambda: b"version https://git-lfs", "not_an_image", "git lfs pull"),
    "sound in MP4": (sound_only, "not_an_image", "only sound"),
    "sound in MKV": (lambda: sound_only("matroska"), "not_an_image", "only sound"),
    "no index": (lambda: video()[: video().rindex(b"moov") - 4], "truncated", "no index"),
    "cut before its index": (lambda: video()[:2000], "truncated", "no index"),
    "cut after its index": (lambda: index_first(video())[:-10], "truncated", "10 bytes early"),
    "cut, of unknown size": (
        lambda: patched(index_first(video()), b"mdat", -4, bytes(4))[:-10],
        "truncated",
        "inside a frame",
    ),
    "cut between fragments": (cut_between_fragments, "truncated", "bytes early"),
    "cut MKV": (lambda: video(format="matroska")[:3000], "truncated", "bytes early"),
    "cut live WebM": (lambda: remuxed(video(30, "vp9", "webm"), "webm", live="1")[:-9], "truncated", "early"),
    "AVI": (lambda: video(2, "mpeg4", "avi"), "unsupported", "an AVI file"),
    "transport stream": (lambda: video(5, format="mpegts"), "unsupported", "transport stream"),
    "raw H.264": (lambda: video(2, format="h264"), "unsupported", "raw video stream"),
    "another codec": (lambda: video(2, "ffv1", "matroska"), "unsupported", "in ffv1"),
    "no keyframe": (lambda: remuxed(video(), "matroska", lambda all: all[1:9]), "damaged", "no keyframe"),
    "too many frames": (
        lambda: patched(video(), b"stsz", 8, struct.pack(">II", 1, 170_000_000)),
        "too_large",
        "1,000,000 frames",
    ),
}


@pytest.mark.parametrize("name", BAD)
def test_a_bad_file_is_refused_with_its_cause(name):
    pyav()
    make, code, cause = BAD[name]
    reason = refusal(make(), [0])
    assert reason.code == code and cause in reason.message


def test_limits_on_size_are_applied_before_decoding(monkeypatch):
    with pytest.raises(BadImage, match="96x64 pixels, and max_pixels is 6000"):
        opened(video(), 6000)
    with pytest.raises(BadImage, match="20000x20000 pixels"):
        opened(patched(remuxed(video(30, "vp9", "webm")), b"vp09", 28, struct.pack(">HH", 20_000, 20_000)))
    monkeypatch.setattr(limits, "MAX_VIDEO_PIXELS", 96 * 64 * 29)
    with pytest.raises(BadImage, match="30 of them"):
        opened(video(format="matroska"))


def test_a_change_of_size_is_refused():
    def append_larger(packets):
        with pyav().open(io.BytesIO(video(2, "vp9", "webm", size=(128, 64), times=(30, 31)))) as larger:
            yield from packets
            yield from (packet for packet in larger.demux() if packet.size)

    reason = refusal(remuxed(video(30, "vp9", "webm"), "webm", append_larger))
    assert reason.code == "unsupported" and "96x64 to 128x64" in reason.message


@pytest.fixture
def server():
    """A web server that only counts its requests."""
    requests = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            requests.append(self.path)
            self.send_error(404)

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as own:
        threading.Thread(target=own.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{own.server_port}", requests
        own.shutdown()


def referring_to(target):
    """An MP4 whose track says that its frames are in another file. Its index is last, so it can grow."""
    data, location = bytearray(video()), target.encode() + b"\0"
    entry = data.rindex(b"url ")
    data[entry + 4 : entry + 8] = bytes(4) + location
    for kind in (b"moov", b"trak", b"mdia", b"minf", b"dinf", b"dref", b"url "):
        at = data.rindex(kind, 0, entry + 4) - 4
        data[at : at + 4] = (int.from_bytes(data[at : at + 4]) + len(location)).to_bytes(4)
    return bytes(data)


def test_a_file_that_refers_to_others_is_never_followed(server, tmp_path, monkeypatch):
    url, requests = server
    monkeypatch.chdir(tmp_path)
    (tmp_path / "real.mp4").write_bytes(video())
    for target in ("real.mp4", f"{tmp_path}/real.mp4", f"{url}/real.mp4"):
        playlists = [
            f"#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\n{target}\n#EXT-X-ENDLIST\n",
            f"ffconcat version 1.0\nfile '{target}'\n",
            f'<?xml version="1.0"?><MPD profiles="urn:mpeg:dash:profile"><BaseURL>{target}</BaseURL></MPD>',
        ]
        for data in [*map(str.encode, playlists), referring_to(target)]:
            reason = refusal(data)
            assert reason.code == "unsupported" and "never follows" in reason.message
        assert refusal(video()[:32] + playlists[0].encode()).code == "truncated"
    assert not requests


@pytest.mark.parametrize("name", ["h264", "open GOP", "hevc", "av1"])
def test_a_lost_frame_is_never_concealed(name):
    data = video(params="open-gop=1", gop=10) if name == "open GOP" else video(codec=name)
    good, rejected = {frame.tobytes() for frame in reference(data)}, 0
    for lost in range(1, 24):
        try:
            frames = decoded(remuxed(data, "mp4", lambda all, lost=lost: all[:lost] + all[lost + 1 :]))
        except BadImage as error:
            rejected += error.reason.code == "damaged"
        else:
            assert {frame.tobytes() for frame in frames} <= good
    assert rejected > 5


@pytest.mark.parametrize("codec", ["h264", "hevc", "vp9", "av1", "vp8", "mpeg4"])
def test_a_frame_of_zeros_rejects_the_frames_made_from_it(codec):
    data = video(30, codec, "webm" if codec.startswith("vp") else "mp4")
    holed, span = bytearray(data), packet_spans(data)[1]
    holed[span] = bytes(span.stop - span.start)
    assert refusal(holed, [8]).code == "damaged"


@pytest.mark.parametrize("codec", ["h264", "hevc"])
def test_a_frame_that_ends_in_zeros_is_rejected(codec):
    holed, span = bytearray(video(codec=codec)), packet_spans(video(codec=codec))[12]
    holed[span.stop - 100 : span.stop] = bytes(100)
    assert refusal(holed, [16]).code == "damaged"
    assert np.array_equal(decoded(holed, [4, 28]), reference(video(codec=codec))[[4, 28]])


def flipped_late(data, span, chance):
    """With one bit flipped in the second half of a packet."""
    spoilt = bytearray(data)
    spoilt[chance.randrange((span.start + span.stop) // 2, span.stop)] ^= 1 << chance.randrange(8)
    return spoilt


def has_undecoded_blocks(data):
    """While every frame is kept, each gets a new buffer, which glibc can be told to fill with zeros."""
    mallopt, m_perturb = ctypes.CDLL(None).mallopt, -6
    with pyav().open(io.BytesIO(data)) as file:
        file.streams.video[0].codec_context.thread_count = 1
        mallopt(m_perturb, 0xFF)
        try:
            frames = list(file.decode(video=0))
        finally:
            mallopt(m_perturb, 0)
    return any(not frame.to_ndarray(format="gray")[-2:, -8:].any() for frame in frames)


@pytest.mark.parametrize(
    ("pixels", "prepared"), [("yuv420p", 8), ("yuv420p", 1), ("yuv444p10le", 8), ("gray", 8)]
)
def test_a_slice_that_ends_early_never_leaves_green_or_an_earlier_frame(pixels, prepared, monkeypatch):
    monkeypatch.setattr("gdsio.codec.video.pyav.USUAL_BUFFERS", prepared)
    data, chance = (
        video(30, "hevc", size=(330, 202), gop=30, params="ctu=16", pixels=pixels),
        random.Random(0),
    )
    found = []
    for span in 3 * packet_spans(data)[::2]:
        spoilt = flipped_late(data, span, chance)
        try:
            decoded(spoilt)
        except BadImage as error:
            found.append("part of a frame is missing" in error.reason.message)
            assert not found[-1] or has_undecoded_blocks(spoilt)
        else:
            assert not has_undecoded_blocks(spoilt)
    assert sum(found) > 5


@pytest.mark.parametrize(("is_cut", "frames"), [(False, range(21, 27)), (True, range(1, 7))])
def test_a_slice_that_ends_early_is_found_in_an_open_gop(is_cut, frames):
    def from_second_keyframe(packets):
        return packets[[at for at, packet in enumerate(packets) if packet.is_keyframe][1] :]

    data = video(30, "hevc", size=(330, 202), gop=10, params="ctu=16:open-gop=1")
    data = remuxed(data, "mp4", from_second_keyframe) if is_cut else data
    chance, causes = random.Random(0), set()
    with opened(data) as clip:
        spans, packets = packet_spans(data), clip.index.packets
    for frame in 8 * list(frames):
        spoilt = flipped_late(data, spans[packets[frame]], chance)
        try:
            decoded(spoilt)
        except BadImage as error:
            causes.add(error.reason.message)
            assert refusal(spoilt, [frame]) == error.reason
    assert "damaged HEVC: part of a frame is missing" in causes


def test_dithered_grey_is_not_taken_for_missing_blocks():
    def dithered(number, size):
        return np.asarray(Image.fromarray(drawn(number, size)).convert("1").convert("RGB"))

    data = video(12, "hevc", size=(640, 360), pixels="gray", params="crf=23", draw=dithered)
    assert np.array_equal(decoded(data), reference(data))


def test_damage_between_a_webms_frames_never_renumbers_them():
    data = video(30, "vp9", "webm")
    for span in packet_spans(data):
        for before in (4, 6, 7):  # the block's track, and its size or ID
            spoilt = bytearray(data)
            spoilt[span.start - before] = 0x9F
            try:
                with opened(spoilt) as clip:
                    assert len(clip.index) == 30
            except BadImage as error:
                assert error.reason.code in ("damaged", "truncated")


def test_an_mkvs_checksums_catch_any_change_to_a_frame():
    data = remuxed(video(30, "vp9", "webm"), "matroska")
    for span in packet_spans(data):
        spoilt = bytearray(data)
        spoilt[span.stop - 3] ^= 1
        assert "checksum" in refusal(spoilt).message


def mutants(data, count, seed):
    chance = random.Random(seed)
    for _ in range(count):
        mutant, at = bytearray(data), chance.randrange(len(data))
        match chance.randrange(4):
            case 0:
                mutant[at] ^= 1 << chance.randrange(8)
            case 1:
                mutant[at : at + 4] = chance.choice([b"\xff" * 4, bytes(4), b"\x7f\xff\xff\xff"])
            case 2:
                del mutant[at : at + chance.randrange(1, 200)]
            case 3:
                del mutant[at:]
        yield bytes(mutant)


@pytest.mark.parametrize("count", [60, pytest.param(3000, marks=pytest.mark.slow)])
@pytest.mark.parametrize(
    ("codec", "format"),
    [("h264", "mp4"), ("hevc", "mov"), ("h264", "matroska"), ("vp9", "webm"), ("av1", "mp4")],
)
def test_a_mutant_is_decoded_or_rejected(codec, format, count):
    rejected = 0
    for mutant in mutants(video(6, codec, format, gop=3), count, seed=count):
        started = time.process_time()
        try:
            assert decoded(mutant).shape[3] == 3
        except BadImage as error:
            rejected += 1
            assert error.reason.message.isprintable()
        assert time.process_time() - started < 5
    assert count / 3 < rejected < count


def test_a_lack_of_memory_is_not_the_videos_fault(monkeypatch):
    error = pyav().error.MemoryError(errno.ENOMEM, "Cannot allocate memory")

    def fail():
        with library.rejecting("H.264", "its frames cannot be decoded"):
            raise error

    with pytest.raises(BadImage, match="damaged"):
        fail()
    monkeypatch.setattr(library, "_ENOUGH_BYTES", 1 << 60)
    with pytest.raises(MachineError, match="out of memory"):
        fail()


def test_without_pyav_the_error_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "av", None)
    with pytest.raises(UnavailableError, match=r"needs the video extra: pip install 'av[^']*'$"):
        require()
