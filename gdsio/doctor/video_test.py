"""Decodes a synthetic clip with NVDEC, and compares with the CPU. This runs in a child process."""

import io

import numpy as np

from gdsio._util.columns import Bytes
from gdsio.codec.video import Video, decode_frames, require
from gdsio.codec.video.nvdec import library
from gdsio.codec.video.nvdec.declined import Declined
from gdsio.codec.video.nvdec.job import prepare
from gdsio.codec.video.nvdec.session import Session
from gdsio.cuda.stream import Stream, address
from gdsio.doctor.findings import listed
from gdsio.options import PILLOW_MAX_PIXELS
from gdsio.storage.gds_probe.probe import ProbeResult

_LENGTH, _FRAMES = 8, np.array([2, 7])


def on_nvdec(device: int, image: Bytes) -> ProbeResult:
    library.load()
    with Stream(device) as stream, Video(_clip(image), PILLOW_MAX_PIXELS) as video:
        abilities, expected = library.abilities(device), decode_frames(video, _FRAMES, np.asarray)
        try:
            job = prepare(video, _FRAMES, abilities)
            (frames,) = Session(stream, job.format, job.size).frames(job)
        except Declined as error:
            return ProbeResult(False, f"it left a test clip to the CPU, as it does {error}")
        pixels = stream.download(frames.images.owner)
        starts = frames.images.addresses - address(frames.images.owner)
    if [pixels[at : at + image.size].tobytes() for at in starts] != [each.tobytes() for each in expected]:
        return ProbeResult(False, "it gave wrong pixels")
    codecs = listed(format.codec for format in abilities.sides)
    return ProbeResult(True, f"it gave the CPU's pixels for {video.codec}, and this GPU decodes {codecs}")


def _clip(image: Bytes) -> bytes:
    """The image, panning. Some builds of FFmpeg have no H.264 encoder."""
    av, file = require(), io.BytesIO()
    with av.open(file, "w", format="mp4") as output:
        stream = output.add_stream("libx264" if "libx264" in av.codecs_available else "libvpx-vp9", 30)
        stream.height, stream.width = image.shape[:2]
        for number in range(_LENGTH):
            output.mux(stream.encode(av.VideoFrame.from_ndarray(np.roll(image, 3 * number, axis=1))))
        output.mux(stream.encode(None))
    return file.getvalue()
