"""Runs each codec on a synthetic image and compares with Pillow. All of this runs in child processes."""

import contextlib
import io
import math
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from gdsio._util.columns import Bytes, Spans
from gdsio.codec import cpu, nvimgcodec
from gdsio.cuda.stream import Stream
from gdsio.doctor import video_test
from gdsio.errors import first_line
from gdsio.options import Encoding, Pixels
from gdsio.storage.gds_probe.probe import ProbeResult

_LEAST_PSNR = 35  # a working codec gives over 40 dB on this image, and swapped channels under 15
_LIBRARIES = {
    "libnvjpeg_ext.so": "its nvJPEG extension",
    "libnvjpeg.so": "nvJPEG",
    "libopencv_ext.so": "its OpenCV extension",
}


def sample_image(width: int = 320, height: int = 240) -> Bytes:
    """Smooth waves that differ in each channel and direction."""
    y, x = np.mgrid[:height, :width]
    waves = np.stack([np.sin(x / 23), np.cos(y / 17), np.sin((x + 2 * y) / 41)], axis=-1)
    return np.asarray(128 + 100 * waves, np.uint8)


def as_jpeg(image: Bytes) -> bytes:
    file = io.BytesIO()
    Image.fromarray(image).save(file, "jpeg", quality=90)
    return file.getvalue()


def _pillow_decode(file: bytes) -> Bytes:
    return np.asarray(Image.open(io.BytesIO(file)).convert("RGB"))


def _compare(image: Bytes, reference: Bytes) -> ProbeResult:
    if image.shape != reference.shape:
        return ProbeResult(False, "it gave an image of the wrong size")
    error = float(np.mean((image.astype(float) - reference) ** 2))
    psnr = 10 * math.log10(255**2 / error) if error else math.inf
    if psnr < _LEAST_PSNR:
        return ProbeResult(False, f"it gave wrong pixels (PSNR {psnr:.0f} dB)")
    return ProbeResult(True, f"PSNR {psnr:.0f} dB" if error else "the same pixels as Pillow")


def _catching(test: Callable[..., ProbeResult], *arguments: Any) -> ProbeResult:
    try:
        return test(*arguments)
    except Exception as error:  # whatever the libraries raise is the finding
        return ProbeResult(False, first_line(error))


def on_cpu() -> ProbeResult:
    def round_trip() -> ProbeResult:
        file = as_jpeg(sample_image())
        image = cpu.decode(file, Pixels())
        decoded = _compare(np.asarray(image.convert("RGB")), _pillow_decode(file))
        encoded = cpu.encode(image, Encoding())
        return _compare(_pillow_decode(encoded), sample_image()) if decoded.works else decoded

    return _catching(round_trip)


def decoders(device: int) -> Iterator[ProbeResult]:
    yield (engines := _catching(_decode, device, (nvimgcodec.HARDWARE,)))
    yield engines if engines.works else _catching(_decode, device, None)


def encoders(device: int) -> Iterator[ProbeResult]:
    yield _catching(_encode_on_gpu, device)
    yield _catching(_encode, None, sample_image().reshape(-1), 0)
    yield _catching(_extensions)


def videos(device: int) -> Iterator[ProbeResult]:
    yield _catching(video_test.on_nvdec, device, sample_image())


# The names of the results that each function yields, in order. The functions run in parallel.
GPU_TESTS = {
    decoders: ("jpeg-engines", "gpu-decode"),
    encoders: ("gpu-encode", "host-encode", "extensions"),
    videos: ("nvdec",),
}


def _decode(device: int, stages: tuple[tuple[int, ...], ...] | None) -> ProbeResult:
    file = as_jpeg(sample_image())
    reference = _pillow_decode(file)
    height, width, _ = reference.shape
    headers = np.array([(width, height)], [("width", "i4"), ("height", "i4")])
    with Stream(device) as stream, contextlib.closing(nvimgcodec.Decoder(device, 1, stages)) as decoder:
        images, decoded = decoder.decode(stream, Spans.of([file]), headers, np.array([True]))
        image = stream.download(images.owner)[: reference.size].reshape(reference.shape)
    return _compare(image, reference) if decoded[0] else ProbeResult(False, "it gave no image")


def _encode_on_gpu(device: int) -> ProbeResult:
    with Stream(device) as stream:
        pixels = stream.upload(sample_image().reshape(-1))
        stream.synchronize()
        return _encode(device, pixels, stream.handle)


def _encode(device: int | None, pixels: Any, stream: int) -> ProbeResult:
    height, width, _ = sample_image().shape
    spans = Spans(pixels, np.array([0]), np.array([pixels.nbytes]))
    with nvimgcodec.Encoder(Encoding(), device, 1) as encoder:
        files = encoder.encode(spans, np.array([width]), np.array([height]), stream)
    return _compare(_pillow_decode(bytes(files[0])), sample_image())


def _extensions() -> ProbeResult:
    """nvImageCodec goes on without an extension that does not load, and has no call that lists them."""
    nvimgcodec.library.instance()
    loaded = Path("/proc/self/maps").read_text("utf-8", "replace")
    missing = [name for file, name in _LIBRARIES.items() if f"/{file}" not in loaded]
    return ProbeResult(not missing, ", ".join(missing or _LIBRARIES.values()))
