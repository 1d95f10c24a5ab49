"""Ten frames spread over 300-frame H.264 clips and resized to 224, by gdsio, PyAV and OpenCV.

    python -m tests.benchmarks.video WORK_FOLDER

That prints the CPU time for a clip in one process, which other work changes little. Clips a second, beside a
DataLoader with a worker for each core, and memory over a long run are cases of `tests.benchmarks.run`.
"""

import argparse
import functools
import itertools
import os
import statistics
import time
from pathlib import Path

import av
import numpy as np
import psutil
from PIL import Image, ImageFilter

import gdsio
from gdsio._util.columns import Spans
from gdsio._util.processes import usable_cores
from gdsio._util.threads import Threads, ordered_map
from gdsio.loading.settings import ImageSettings
from gdsio.pipeline.batches import RawBatch
from gdsio.pipeline.video.task import ClipTask
from tests.benchmarks.measuring import in_rounds, rate_for

SIZES = {"720p": (1280, 720), "256p": (456, 256)}
GOPS = (250, 30)  # x264's default, and a camera's
LENGTH, FRAMES, SIDE, BATCH = 300, 10, 224, 8
RUN_BATCHES, WARM_UP_RUNS = 4, 5  # a reader with NVDEC delivers so many at once, and has four runs under way
PEER_BATCH = 2  # which costs a DataLoader nothing here, and keeps its rounds short
OPTIONS = {"frames": FRAMES, "resize": SIDE, "fit": "stretch"}
MIXED_SIZES = [(1280, 720), (456, 256), (256, 456), (340, 256), (320, 240), (176, 100)]
MIXED_CLIPS, MIXED_LENGTH = 10_000, 2


def encode(path, size, gop, length=LENGTH):
    """A pan and zoom over a texture, with x264's default settings."""
    noise = np.random.default_rng(0).integers(0, 256, (325, 500, 3), np.uint8)
    scene = Image.fromarray(noise).filter(ImageFilter.GaussianBlur(1)).resize((2000, 1300), Image.BICUBIC)

    def frame(n):
        view = n * 1.3, n * 0.7, 1400 + n * 1.7, 800 + n
        return av.VideoFrame.from_image(scene.resize(size, Image.BILINEAR, view))

    with av.open(partial := f"{path}.partial", "w", format="mp4") as output, Threads(8, "draw") as threads:
        stream = output.add_stream("libx264", 30)
        stream.width, stream.height, stream.gop_size = *size, gop
        for each in ordered_map(threads, frame, range(length), 16):
            output.mux(stream.encode(each))
        output.mux(stream.encode(None))
    os.replace(partial, path)


def clip_at(folder, size, gop, length=LENGTH):
    if not (path := folder / f"{size[0]}x{size[1]}-{gop}-{length}.mp4").exists():
        encode(path, size, gop, length)
    return path


def listing(path, clips, count):
    path.write_text("".join(f"{clip}\n" for clip in itertools.islice(itertools.cycle(clips), count)))
    return str(path)


def spread(total):
    return [(2 * place + 1) * total // (2 * FRAMES) for place in range(FRAMES)]


def _resized(frame):
    return frame.to_ndarray(width=SIDE, height=SIDE, format="rgb24", threads=1)


def pyav_through(path):
    with av.open(path) as file:
        stream = file.streams.video[0]
        stream.codec_context.thread_count, wanted = 1, spread(stream.frames)
        frames = itertools.islice(enumerate(file.decode(stream)), wanted[-1] + 1)
        return np.stack([_resized(frame) for number, frame in frames if number in wanted])


def pyav_seeking(path):
    with av.open(path) as file:
        stream, frames = file.streams.video[0], []
        stream.codec_context.thread_count = 1
        for number in spread(stream.frames):
            file.seek(pts := number * stream.duration // stream.frames, stream=stream)
            frames.append(_resized(next(frame for frame in file.decode(stream) if frame.pts >= pts)))
        return np.stack(frames)


def _opencv(path, seeks):
    import cv2

    cv2.setNumThreads(0)
    video, frames, position = cv2.VideoCapture(path, cv2.CAP_FFMPEG, [cv2.CAP_PROP_N_THREADS, 1]), [], 0
    for number in spread(int(video.get(cv2.CAP_PROP_FRAME_COUNT))):
        if seeks:
            video.set(cv2.CAP_PROP_POS_FRAMES, number)
        else:
            for _ in range(number - position):
                video.grab()
        frames.append(cv2.cvtColor(cv2.resize(video.read()[1], (SIDE, SIDE)), cv2.COLOR_BGR2RGB))
        position = number + 1
    video.release()
    return np.stack(frames)


def gdsio_worker(path):
    """All that a reader's worker does for a clip."""
    raw = RawBatch.of_images(Spans.of([Path(path).read_bytes()]), np.zeros(1, np.uint64))
    clip, _ = ClipTask(ImageSettings.of(OPTIONS).recipe, None)(raw)
    return clip.frames.files.buffer.reshape(FRAMES, SIDE, SIDE, 3)


OTHERS = {
    "pyav": pyav_through,
    "pyav seeking": pyav_seeking,
    "opencv": functools.partial(_opencv, seeks=False),
    "opencv seeking": functools.partial(_opencv, seeks=True),
}


def cpu_milliseconds(path, rounds=5):
    """The median of rounds in which each takes its turn."""
    times = {name: [] for name in ("gdsio", *OTHERS)}
    for _, (name, read) in itertools.product(range(rounds), {"gdsio": gdsio_worker, **OTHERS}.items()):
        started = time.process_time()
        assert read(str(path)).shape == (FRAMES, SIDE, SIDE, 3)
        times[name].append(time.process_time() - started)
    return {name: round(1000 * statistics.median(own)) for name, own in times.items()}


class _Clips:
    def __init__(self, path, read):
        self._path, self._read = path, read

    def __len__(self):
        return 1 << 20

    def __getitem__(self, _):
        return self._read(self._path)


def make_clips(folder, size):
    """One clip, and a list that names it often enough for any rate."""
    folder.mkdir()
    listing(folder / "clips.txt", [clip_at(folder, SIZES[size], GOPS[0])], 100_000)


def make_mixed_clips(folder):
    folder.mkdir()
    clips = [clip_at(folder, size, GOPS[0], MIXED_LENGTH) for size in MIXED_SIZES]
    listing(folder / "clips.txt", clips, MIXED_CLIPS)


def with_dataloader(source, name, device, seconds):
    from torch.utils.data import DataLoader

    clips, workers = _Clips(str(next(Path(source).glob("*.mp4"))), OTHERS[name]), usable_cores()
    loader = DataLoader(clips, PEER_BATCH, num_workers=workers, pin_memory=device != "cpu")
    counts = (len(batch.to(device)) for batch in loader)
    return {"rate": rate_for(seconds, in_rounds(counts, workers), warm_up=1)}


def with_reader(source, device, seconds, cores=None):
    if cores:
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:cores])
    with gdsio.Reader(Path(source, "clips.txt"), BATCH, device=device, **OPTIONS) as reader:
        rate = rate_for(seconds, in_rounds(map(len, reader), RUN_BATCHES), warm_up=WARM_UP_RUNS)
    return {"rate": rate, "decoded_by": reader.stats["decoded_by"]}


def _held_bytes(device):
    """By this process and its workers, and on the whole GPU."""
    own, free, total = psutil.Process(), 0, 0
    if device != "cpu":
        import cupy

        free, total = cupy.cuda.runtime.memGetInfo()
    return sum(each.memory_info().rss for each in [own, *own.children()]), total - free


def one_epoch(source, device):
    """With the median memory in the second tenth of the epoch, and in the last."""
    options, started = OPTIONS | {"frames": MIXED_LENGTH, "resize": 64, "shuffle": True}, time.perf_counter()
    with gdsio.Reader(Path(source, "clips.txt"), BATCH, device=device, **options) as reader:
        sizes = [_held_bytes(device) for step, _ in enumerate(reader) if not step % 25]
    tenths = np.array([np.median(part, axis=0) for part in np.array_split(sizes, 10)]) / 2**20
    host, gpu = ({"early": round(each[1]), "late": round(each[-1])} for each in tenths.T)
    rate = MIXED_CLIPS / (time.perf_counter() - started)
    return {"host_mib": host, "gpu_mib": gpu, "rate": rate, "decoded_by": reader.stats["decoded_by"]}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    (folder := parser.parse_args().folder.resolve()).mkdir(parents=True, exist_ok=True)
    for (name, size), gop in itertools.product(SIZES.items(), GOPS):
        print(f"{name}, GOP {gop}, CPU ms a clip:", cpu_milliseconds(clip_at(folder, size, gop)), flush=True)


if __name__ == "__main__":
    main()
