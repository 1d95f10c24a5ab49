"""The conversion job, by gdsio and by its peers: shorter side to `side`, JPEG at quality 90, 4:2:0."""

import functools
import io
import itertools
import multiprocessing
import os
import time
from pathlib import Path

import numpy as np
from PIL import Image

import gdsio
from gdsio._util.processes import usable_cores
from tests.benchmarks.inputs import PER_TAR, members_of
from tests.benchmarks.measuring import steady_rate


def with_gdsio(source, dest, side, cores=None, limit=None, **options):
    source = sorted(Path(source).iterdir())[: -(-limit // PER_TAR)] if limit else source
    if cores:
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:cores])
    marks, planned_at = [], []

    def mark(done, total):
        planned_at[:] = planned_at or [time.monotonic()]
        if 0.15 * total <= done <= 0.85 * total:
            marks.append((time.perf_counter(), time.process_time()))

    report = gdsio.convert(source, dest, resize=side, quality=90, progress=mark, **options)
    assert report.converted == report.planned
    (start, cpu_start), (stop, cpu_stop) = marks[0], marks[-1]
    return {
        "rate": report.steady_images_per_second,
        "with_start_up": report.steady_images_per_second == report.images_per_second,
        "images": report.converted,
        "planned_at": planned_at[0],
        "steady_seconds": round(stop - start, 1),
        "cores": round((cpu_stop - cpu_start) / max(stop - start, 1e-9), 1),
        "output_bytes": sum(entry.stat().st_size for entry in os.scandir(dest)),
    } | {
        name: getattr(report, name)
        for name in ("decoded_by", "encoded_by", "stages", "write_route", "fallback_kinds")
    }


def _covering(width, height, side):
    scale = side / min(width, height)
    return round(width * scale), round(height * scale)


def _pillow(data, side):
    image = Image.open(io.BytesIO(data)).convert("RGB")
    image.resize(_covering(*image.size, side), Image.BILINEAR).save(file := io.BytesIO(), "JPEG", quality=90)
    return file.getvalue()


def _opencv(data, side):
    import cv2

    cv2.setNumThreads(1)
    image = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_COLOR)
    size = _covering(image.shape[1], image.shape[0], side)
    return cv2.imencode(
        ".jpg", cv2.resize(image, size, interpolation=cv2.INTER_AREA), [cv2.IMWRITE_JPEG_QUALITY, 90]
    )[1]


def _read(members):
    for path, group in itertools.groupby(members, key=lambda member: member[0]):
        with open(path, "rb", 0) as tar:
            yield from (os.pread(tar.fileno(), size, offset) for _, offset, size in group)


def _append(dest, files):
    with open(f"{dest}/{os.getpid()}", "ab") as output:
        output.writelines(files)
    return len(files)


def _pool_task(convert, dest, side, members):
    return _append(dest, [convert(data, side) for data in _read(members)])


def _tasks(source, limit, size):
    members = list(itertools.islice(members_of(source), limit))
    return [members[start : start + size] for start in range(0, len(members), size)], len(members)


def with_pool(source, dest, side, library, limit=None):
    """A process per core, each reading its own input and writing its own output, with no tar headers."""
    os.mkdir(dest)
    tasks, total = _tasks(source, limit, 32 if side < 1000 else 1)
    work = functools.partial(_pool_task, {"pillow": _pillow, "opencv": _opencv}[library], dest, side)
    with multiprocessing.get_context("fork").Pool(usable_cores()) as pool:
        return {"rate": steady_rate(pool.imap_unordered(work, tasks), total), "images": total}


def with_torchvision(source, dest, side, limit=None):
    import torch
    from torchvision.io import ImageReadMode, decode_jpeg, encode_jpeg
    from torchvision.transforms.v2.functional import resize

    def convert(members):
        files = [torch.frombuffer(bytearray(data), dtype=torch.uint8) for data in _read(members)]
        images = [resize(image, [side]) for image in decode_jpeg(files, ImageReadMode.RGB, device="cuda")]
        return _append(dest, [torch.cat(encode_jpeg(images, 90)).cpu().numpy()]) * len(members)

    os.mkdir(dest)
    tasks, total = _tasks(source, limit, 256)
    return {"rate": steady_rate(map(convert, tasks), total), "images": total}
