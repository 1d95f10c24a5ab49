import numpy as np
import pytest

from gdsio.codec.cpu import BadImage
from gdsio.codec.video import Video, decode_frames
from gdsio.codec.video.nvdec import library
from gdsio.codec.video.nvdec.job import prepare
from gdsio.codec.video.nvdec.pool import DecoderPool
from gdsio.cuda.gpu import Gpu
from gdsio.cuda.stream import address
from gdsio.options import PILLOW_MAX_PIXELS


def opened(data, max_pixels=PILLOW_MAX_PIXELS):
    return Video(data, max_pixels)


def decoded(data, frames=None, **options):
    with opened(data) as video:
        frames = np.arange(len(video.index)) if frames is None else np.array(frames)
        return np.stack(decode_frames(video, frames, np.asarray, **options))


def refusal(data, frames=None):
    with pytest.raises(BadImage) as caught:
        decoded(data, frames)
    return caught.value.reason


def packet_spans(data):
    """Where each packet lies in the file."""
    with opened(data) as video:
        return [
            slice(start := data.index(bytes(each), each.pos), start + each.size) for each in video.packets
        ]


class Nvdec:
    """Decodes with NVDEC alone, so what it does not take raises Declined."""

    def __init__(self):
        self.gpu = Gpu(0)
        with self.gpu.stream():
            self.abilities = library.abilities(0)
        self.pool = DecoderPool(self.gpu)

    def job(self, data, frames=None):
        with opened(data) as video:
            frames = np.arange(len(video.index)) if frames is None else np.array(frames)
            return prepare(video, frames, self.abilities)

    def __call__(self, data, frames=None):
        job = self.job(data, frames)
        found = np.zeros((len(job.wanted), *job.size[::-1], 3), np.uint8)
        with self.pool.lend(job) as decoder, self.gpu.stream() as stream:
            for places, images in decoder.frames(job):
                for place, start in zip(places, images.addresses - address(images.owner), strict=True):
                    found[place].flat = stream.download(images.owner[start : start + found[0].size])
        return found

    def close(self):
        self.pool.close()
        self.gpu.close()
