"""The encoder, which uses nvImageCodec's C interface, against that library's own Python module."""

import numpy as np
import pytest

from gdsio._util.columns import Spans
from gdsio.codec.nvimgcodec import Encoder, library
from gdsio.errors import MachineError
from gdsio.options import Encoding
from tests.images import photo

IMAGES = [np.asarray(photo(*size)) for size in ((1, 1), (17, 9), (341, 256), (64, 700))]
IMAGES.append(
    255 * np.random.default_rng(0).integers(2, size=(97, 113, 3), dtype=np.uint8)
)  # the largest files
JPEGS = [Encoding("jpeg", 90, "420"), Encoding("jpeg", 100, "444"), Encoding("jpeg", 1, "422")]


def reference(arrays, encoding, device):
    module = pytest.importorskip("nvidia.nvimgcodec")
    kinds = ["CPU_ONLY"] if device is None else ["GPU_ONLY", "HYBRID_CPU_GPU"]
    backends = [module.Backend(getattr(module.BackendKind, kind)) for kind in kinds]
    encoder = module.Encoder(module.NVIMGCODEC_DEVICE_CPU_ONLY if device is None else device, 1, backends)
    params = module.EncodeParams()
    if encoding.format != "png":
        params.quality_type, params.quality_value = module.QualityType.QUALITY, encoding.quality
    if encoding.format == "jpeg":
        params.chroma_subsampling = getattr(module.ChromaSubsampling, f"CSS_{encoding.subsampling}")
    return [bytes(file) for file in encoder.encode(module.as_images(arrays), encoding.format, params=params)]


def encoded(pixels, encoding, device, stream=0):
    heights, widths = np.array([image.shape[:2] for image in IMAGES]).T
    with Encoder(encoding, device, 2) as encoder:
        return list(map(bytes, encoder.encode(pixels, widths, heights, stream)))


@pytest.mark.parametrize("encoding", [*JPEGS, Encoding("png"), Encoding("webp", 80)], ids=str)
def test_on_the_cpu(encoding):
    expected = reference(IMAGES, encoding, None)
    assert encoded(Spans.of([image.tobytes() for image in IMAGES]), encoding, None) == expected


@pytest.mark.gpu
@pytest.mark.parametrize("encoding", JPEGS, ids=str)
def test_on_the_gpu(stream, encoding):
    host, arrays = Spans.of([image.tobytes() for image in IMAGES]), list(map(stream.upload, IMAGES))
    pixels = Spans(stream.upload(host.buffer), host.offsets, host.sizes)
    stream.synchronize()
    assert encoded(pixels, encoding, 0, stream.handle) == reference(arrays, encoding, 0)


def test_a_failed_wait_is_an_error(monkeypatch):
    def failing(name):
        return (lambda future: slow(name)(future) or 5) if name == "FutureWaitForAll" else slow(name)

    pytest.importorskip("nvidia.nvimgcodec")
    slow = library.load().slow
    monkeypatch.setattr(library.load(), "slow", failing)
    with pytest.raises(MachineError, match="FutureWaitForAll gave status 5"):
        encoded(Spans.of([image.tobytes() for image in IMAGES]), JPEGS[0], None)


def test_ctrl_c_waits_for_the_librarys_threads(monkeypatch):
    """They write to memory that is freed as the interrupt passes."""

    def noted(name):
        def function(*arguments):
            calls.append(name)
            status = slow(name)(*arguments)
            if name == "EncoderEncode":
                raise KeyboardInterrupt
            return status

        return function

    pytest.importorskip("nvidia.nvimgcodec")
    calls, slow = [], library.load().slow
    monkeypatch.setattr(library.load(), "slow", noted)
    with pytest.raises(KeyboardInterrupt):
        encoded(Spans.of([image.tobytes() for image in IMAGES]), JPEGS[0], None)
    assert calls[-4:] == ["EncoderEncode", "FutureWaitForAll", "FutureDestroy", "EncoderDestroy"]
