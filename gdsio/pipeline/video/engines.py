"""Engines whose samples are clips. Arrays are filled as for images, each frame with its clip's seed."""

import abc
import itertools
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from gdsio._util.columns import Array, Ints, Records, Spans
from gdsio.errors import Reason
from gdsio.options import ArrayFormat, Encoding
from gdsio.pipeline.batches import Converted, Loaded, RawBatch, ReadRequest, Reasons
from gdsio.pipeline.choice import Choice
from gdsio.pipeline.cpu.arrays import HostArrays
from gdsio.pipeline.cpu.engine import CpuEngine
from gdsio.pipeline.engine import BatchInput, Engine
from gdsio.pipeline.gpu.engine import GpuEngine
from gdsio.pipeline.gpu.outputs import Arrays
from gdsio.pipeline.video import nvdec
from gdsio.pipeline.video.guarded import guarded_map
from gdsio.pipeline.video.task import Clip, ClipTask, Outcome
from gdsio.transform.geometry import Recipe
from gdsio.transform.rng import Seeds, view_seeds

_Note = Callable[[int, Clip], Ints]  # records a row's clip, and gives the rows of its frames
_CLIPS_PER_RUN = 32  # four runs are under way, which keeps NVDEC busy while a core decodes a large clip
_UPLOAD_BYTES = 8 << 20  # of CPU workers' clips together, which takes little more Python than one


def _size_of(clips: list[tuple[Ints, Converted]]) -> int:
    return sum(frames.files.buffer.nbytes for _, frames in clips)


def _each_video(source: BatchInput) -> Iterator[BatchInput]:
    select = source.take if isinstance(source, RawBatch) else source.select
    return map(select, np.arange(len(source))[:, None])


class ClipEngine(Engine):
    def clips(self, source: BatchInput, encoding: Encoding | None) -> Iterator[Clip]:
        """Each row's, in order, from CPU workers."""
        task = ClipTask(self.recipe, encoding)
        outcomes = guarded_map(self._processes, task, _each_video(source), 2 * self.workers)
        return (self._counted(source, row, outcome) for row, outcome in enumerate(outcomes))

    def _counted(self, source: BatchInput, row: int, outcome: Outcome) -> Clip:
        if isinstance(outcome, Reason):
            return Clip([b""] * int(source.first[row + 1] - source.first[row] - 1), outcome)
        self.meter.add(outcome[1], self.workers)
        return outcome[0]

    def load(self, source: BatchInput, form: ArrayFormat, counts: Sequence[int]) -> Loaded:
        recipe, length = self.recipe, self.recipe.frames.frames or 0
        indices = np.zeros((len(source), length), np.int64)
        sidecars: list[list[bytes]] = [[]] * len(source)
        reasons: Reasons = {}

        def note(row: int, clip: Clip) -> Ints:
            sidecars[row] = clip.sidecars
            if clip.reason:
                reasons[row] = clip.reason
            else:
                indices[row] = clip.indices
            return row * length + np.arange(length)

        seeds = source.seeds.repeat(length)
        by_view, geometry = self._arrays(source, note, seeds, form, [length * n for n in counts])
        images = [
            self._as_clips(arrays, length, view.recipe.is_stacked, reasons)
            for arrays, view in zip(by_view, recipe.outputs(form), strict=True)
        ]
        return Loaded(
            images if recipe.views else images[0],
            geometry[::length].copy(),
            list(itertools.chain.from_iterable(sidecars)),
            dict(sorted(reasons.items())),
            indices,
        )

    def _as_clips(self, arrays: list[Array], length: int, is_stacked: bool, reasons: Reasons) -> list[Array]:
        if is_stacked:
            return [stack.reshape(-1, length, *stack.shape[1:]) for stack in arrays]
        clips: list[Array] = []
        while arrays:  # and let each clip's frames go once they are copied
            frames, arrays[:length] = arrays[:length], []
            clips.append(None if len(clips) in reasons else self.stack(frames))
        return clips

    @abc.abstractmethod
    def _arrays(
        self, source: BatchInput, note: _Note, seeds: Seeds, form: ArrayFormat, counts: list[int]
    ) -> tuple[list[list[Array]], Records]:
        """For each view, what `load` gives for images; and each frame's geometry."""


class CpuClipEngine(ClipEngine, CpuEngine):
    def __init__(self, choice: Choice, recipe: Recipe, *, in_process: bool = False) -> None:
        super().__init__(choice, recipe, in_process=in_process)
        self.batch_images, self.batch_bytes = self.workers, self.workers * CpuEngine.batch_bytes

    def _arrays(
        self, source: BatchInput, note: _Note, seeds: Seeds, form: ArrayFormat, counts: list[int]
    ) -> tuple[list[list[Array]], Records]:
        views, geometry = self.recipe.outputs(form), self.recipe.no_geometry(len(seeds))
        by_view = zip(views, view_seeds(seeds, len(views)).T, strict=True)
        arrays = [HostArrays(view, counts, own, None) for view, own in by_view]
        for row, clip in enumerate(self.clips(source, None)):
            rows = note(row, clip)
            if clip.frames:
                geometry[rows] = clip.frames.geometry
                for own, view in zip(arrays, clip.frames.by_view(), strict=True):
                    own.write(rows, *view)
        return [own.images for own in arrays], geometry


class GpuClipEngine(ClipEngine, GpuEngine):
    """NVDEC's frames are transformed on the GPU. CPU workers' are only normalised and erased there."""

    def __init__(self, choice: Choice, recipe: Recipe, *, in_process: bool = False) -> None:
        super().__init__(choice, recipe, in_process=in_process)
        abilities = nvdec.usable(self, self._gpu_lanes)
        self._nvdec = abilities and nvdec.NvdecClips(self, self._gpu_lanes, self._processes, abilities)
        self.batch_images = max(self.workers, _CLIPS_PER_RUN) if self._nvdec else self.workers

    def read(self, source: BatchInput) -> BatchInput:  # type: ignore[override]
        """Workers read local files for themselves."""
        if isinstance(source, ReadRequest) and any(file.access for file in source.members.files):
            return self.fetch(source, to_gpu=False)
        return source

    def _arrays(
        self, source: BatchInput, note: _Note, seeds: Seeds, form: ArrayFormat, counts: list[int]
    ) -> tuple[list[list[Array]], Records]:
        output = Arrays(self, self._gpu_lanes, RawBatch.of_images(Spans.of([]), seeds), form, counts)
        held: list[tuple[Ints, Converted]] = []
        for row, clip in self._clips_into(output, source):
            rows = note(row, clip)
            if clip.frames:
                held.append((rows, clip.frames))
                if _size_of(held) >= _UPLOAD_BYTES:
                    self._upload(output, held)
        if held:
            self._upload(output, held)
        return output.images if self.recipe.views else [output.images], output.geometry

    def _upload(self, output: Arrays, held: list[tuple[Ints, Converted]]) -> None:
        """Empties `held`."""
        needed = 3 * _size_of(held)  # the frames, and a pass of the transform
        with self.meter.stage("transform"), self._gpu_lanes.acquire(needed) as stream:
            output.write_transformed(stream, held)
        held.clear()

    def _clips_into(self, output: Arrays, source: BatchInput) -> Iterator[tuple[int, Clip]]:
        if not self._nvdec:
            return enumerate(self.clips(source, None))
        outcomes = self._nvdec.decode(_each_video(source), output)
        return ((row, self._counted(source, row, outcome)) for row, outcome in outcomes)

    def close(self) -> None:
        if self._nvdec:
            self._nvdec.stop()
            self._processes.close()
            self._nvdec.close()
        super().close()
