"""Limits on size and memory, and faults that are the machine's."""

import random
import resource
from pathlib import Path

import pytest
import simplejpeg
from PIL import Image

from gdsio._util import processes
from gdsio._util.processes import ProcessPool
from gdsio.codec.cpu import BadImage, decode
from gdsio.errors import MachineError
from gdsio.options import PILLOW_MAX_PIXELS, Pixels
from tests import awkward
from tests.awkward import HEIGHT, JPEG, PHOTO, WIDTH
from tests.images import encoded

FILES = {"jpeg": JPEG, "progressive": awkward.jpeg_kinds()["progressive"], **awkward.other_formats()}


@pytest.mark.parametrize("name", FILES)
def test_max_pixels_is_exact(name):
    assert decode(FILES[name], Pixels(max_pixels=WIDTH * HEIGHT)).size == (WIDTH, HEIGHT)
    with pytest.raises(BadImage, match=f"{WIDTH}x{HEIGHT} pixels, and max_pixels is"):
        decode(FILES[name], Pixels(max_pixels=WIDTH * HEIGHT - 1))


def test_a_low_limit_of_the_programs_is_named_where_pillow_enforces_it(monkeypatch):
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 10)
    assert decode(JPEG, Pixels()).size == decode(FILES["png"], Pixels()).size == (WIDTH, HEIGHT)
    with pytest.raises(BadImage, match="MAX_IMAGE_PIXELS"):
        decode(FILES["tiff"], Pixels())
    assert Image.MAX_IMAGE_PIXELS == 10


@pytest.mark.parametrize("fault", [MemoryError(), ValueError("Insufficient memory (case 4)")], ids=repr)
def test_lack_of_memory_is_not_blamed_on_the_file(fault, monkeypatch):
    def fail(*args, **options):
        raise fault

    monkeypatch.setattr(simplejpeg, "decode_jpeg", fail)
    with pytest.raises(MachineError, match="out of memory"):
        decode(JPEG, Pixels())


@pytest.mark.parametrize("format", ["JPEG", "PNG", "TIFF", "WEBP", "AVIF", "JPEG2000"])
def test_a_sound_file_is_never_rejected_for_lack_of_memory(monkeypatch, format):
    def outcomes(data):
        found, (_, hard) = set(), resource.getrlimit(resource.RLIMIT_AS)
        for megabytes in (1, 2, 4, 8, 16, 24, 32, 48, 4096):
            in_use = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
            resource.setrlimit(resource.RLIMIT_AS, (in_use + (megabytes << 20), hard))
            try:
                found.add(decode(data, Pixels()).size)
            except (MachineError, ImportError):
                found.add("the machine")
            finally:
                resource.setrlimit(resource.RLIMIT_AS, (hard, hard))
        return found

    data = encoded(Image.new("RGB", (2000, 2000), "teal"), format, speed=10)
    # Or the worker keeps what it has freed, and needs no more.
    monkeypatch.setitem(processes._WORKER_ENVIRONMENT, "MALLOC_MMAP_THRESHOLD_", "131072")
    with ProcessPool(1) as pool:
        assert pool.submit(outcomes, data).result() == {"the machine", (2000, 2000)}


def test_a_worker_raises_pillows_limit_to_max_pixels():
    def limit_after_decoding(data):
        Image.MAX_IMAGE_PIXELS = 10
        return decode(data, Pixels(max_pixels=4 * PILLOW_MAX_PIXELS)).size, 2 * Image.MAX_IMAGE_PIXELS

    with ProcessPool(1) as pool:
        size, refused_above = pool.submit(limit_after_decoding, encoded(PHOTO, "TIFF")).result()
    assert (size, refused_above) == ((WIDTH, HEIGHT), 4 * PILLOW_MAX_PIXELS)


def test_small_files_with_damaged_headers_decode_or_are_rejected_within_a_gigabyte():
    def count_rejects(files):
        in_use = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (in_use + 2**30,) * 2)
        rejects = 0
        for data in files:
            try:
                decode(data, Pixels())
            except BadImage:
                rejects += 1
        return rejects

    rng, files = random.Random(0), []
    for whole in FILES.values():
        for _ in range(40):
            data = bytearray(whole)
            for at in rng.sample(range(4, 200), 3):
                data[at] = rng.randrange(256)
            files.append(bytes(data))
    with ProcessPool(1) as pool:
        assert 0 < pool.submit(count_rejects, files).result() < len(files)
