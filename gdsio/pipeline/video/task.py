"""What a CPU worker does with one video."""

import dataclasses
from collections import Counter
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from gdsio._util.columns import Ints, Spans
from gdsio._util.processes import note_progress
from gdsio.codec.cpu.bad_images import BadImage, too_large
from gdsio.codec.cpu.metadata import upright_size
from gdsio.codec.video import Video, choose_frames, decode_frames
from gdsio.codec.video.nvdec.declined import PAST_LIMITS, Declined, require
from gdsio.codec.video.nvdec.job import Job, prepare
from gdsio.codec.video.nvdec.library import Abilities
from gdsio.errors import Reason
from gdsio.options import Encoding
from gdsio.pipeline.batches import Converted, RawBatch, ReadRequest
from gdsio.pipeline.cpu.plans import Plans
from gdsio.pipeline.stats import Meter, Stats
from gdsio.transform.geometry import Recipe
from gdsio.transform.rng import Seeds

MAX_CLIP_BYTES = 1 << 30


@dataclass(frozen=True)
class Clip:
    """A video's chosen frames, a row each. Instead it may have a `reason`, or a `job` for NVDEC."""

    sidecars: list[bytes]
    reason: Reason | None = None
    frames: Converted | None = None
    indices: Ints = field(default_factory=lambda: np.zeros(0, np.int64))
    times: NDArray[np.float64] = field(default_factory=lambda: np.zeros(0))
    job: Job | None = None
    declined: str | None = None  # why it has frames, where a job was asked for


Outcome = tuple[Clip, Stats] | Reason  # the second if its worker crashed or hung


@dataclass(frozen=True)
class ClipTask:
    """Gives packed RGB, or with an `encoding` a file for each distinct frame, or with `nvdec` a job."""

    recipe: Recipe
    encoding: Encoding | None
    nvdec: Abilities | None = None

    def __call__(self, source: ReadRequest | RawBatch) -> tuple[Clip, Stats]:
        meter = Meter()
        raw = source.read(meter)
        note_progress()
        clip = Clip(raw.sidecars.tolist(), raw.reasons.get(0))
        try:
            with meter.stage("decode"):
                clip = clip if clip.reason else self._with_frames(clip, raw, meter)
        except BadImage as error:
            clip = Clip(clip.sidecars, error.reason)
        stats, count = meter.take(), len(clip.indices)
        stats.decoded_by = Counter(cpu=count if self.encoding else min(count, 1))
        stats.encoded_by = Counter(cpu=count if self.encoding else 0)
        return clip, stats

    def _with_frames(self, clip: Clip, raw: RawBatch, meter: Meter) -> Clip:
        recipe = self.recipe
        with Video(raw.images.views()[0], recipe.pixels.max_pixels) as video:
            indices = choose_frames(video.index, recipe.frames, int(raw.seeds[0]))
            if self.encoding:
                indices = np.unique(indices)
                _check_copies(clip.sidecars, len(indices))
            finish = _Finisher(self, raw.seeds, len(indices), meter)
            turn = recipe.pixels.orientation == "apply"
            if self.nvdec:
                try:
                    job = prepare(video, indices, self.nvdec, turn=turn)
                    finish.check(upright_size(job.size, job.orientation))
                    return dataclasses.replace(clip, job=job, indices=indices)
                except Declined as error:
                    clip = dataclasses.replace(clip, declined=str(error))
            files = decode_frames(video, indices, finish, turn=turn)
        frames = Converted(Spans.of(files), finish.geometry, [], {})
        return dataclasses.replace(clip, frames=frames, indices=indices, times=video.index.times[indices])


def _check_copies(sidecars: list[bytes], frames: int) -> None:
    """Each frame's sample has them, and they may be as large as a sound track."""
    if (size := sum(map(len, sidecars))) * frames > MAX_CLIP_BYTES:
        copies = f"{size:,} bytes of sidecars, copied for each of {frames:,} frames"
        raise too_large(f"too large: its {copies}, come to over 1 GiB; take fewer frames")


class _Finisher:
    """Transforms and encodes a clip's frames. They share one plan, and so one crop, flip and augmentation."""

    def __init__(self, task: ClipTask, seeds: Seeds, count: int, meter: Meter) -> None:
        self._recipe, self._encoding, self._seeds, self._meter = task.recipe, task.encoding, seeds, meter
        self._plans: Plans | None = None
        self._count, self._bytes = count, 0
        self.geometry = task.recipe.no_geometry(count)

    def __call__(self, image: Image.Image) -> bytes:
        with self._meter.stage("transform"):
            self._plans = self._plans or self._plan(image.size)
        data = self._plans.apply(0, image, self._encoding, self._meter)
        self._bytes = self._bytes + len(data) if self._encoding else self._count * len(data)
        if self._bytes > MAX_CLIP_BYTES:
            advice = "take fewer, or resize them"
            raise too_large(f"too large: {self._count:,} of its frames come to over 1 GiB; {advice}")
        return data

    def check(self, size: tuple[int, int]) -> None:
        """Decline for NVDEC what would be refused here, so that it gets the same reason."""
        try:
            self._plan(size)
        except BadImage as error:
            raise Declined(PAST_LIMITS) from error
        require(3 * self.geometry["output"].prod(axis=-1).sum() <= MAX_CLIP_BYTES, PAST_LIMITS)

    def _plan(self, size: tuple[int, int]) -> Plans:
        plans = Plans(self._recipe, {0: size}, self._seeds, None)
        if reason := self._recipe.filters.reason(*size) or plans.refusals.get(0):
            raise BadImage(*reason)
        self.geometry.reshape(self._count, -1)[:] = plans.geometry(0)
        return plans
