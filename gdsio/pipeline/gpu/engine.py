"""The pipeline on one GPU."""

import contextlib
import math
import threading
from collections.abc import Collection, Sequence
from pathlib import Path

import numpy as np

from gdsio._util import linux
from gdsio._util.columns import Array, Bytes, Records, Spans, bounds_of, split_by_weight
from gdsio._util.threads import TurnLock, acquire, waiting
from gdsio.codec import nvimgcodec
from gdsio.codec.registry import ENCODERS, needs_host_bytes
from gdsio.cuda.gpu import Gpu
from gdsio.cuda.spans import to_host
from gdsio.cuda.stream import Stream
from gdsio.options import ArrayFormat, Encoding
from gdsio.pipeline.batches import Converted, Loaded, RawBatch, ReadRequest, Reasons
from gdsio.pipeline.choice import Choice
from gdsio.pipeline.engine import BatchInput, Engine
from gdsio.pipeline.gpu.budget import LANES, MemoryBudget
from gdsio.pipeline.gpu.decoding import DecoderChain, RoutedBatch
from gdsio.pipeline.gpu.lanes import Lanes
from gdsio.pipeline.gpu.masks import load_masks
from gdsio.pipeline.gpu.outputs import Arrays, Files
from gdsio.pipeline.stats import Stats
from gdsio.storage.local.appending import Appender, GpuAppender
from gdsio.storage.local.gpu_reads import GpuReader
from gdsio.transform import gpu as transform
from gdsio.transform.geometry import Recipe
from gdsio.transform.rng import Seeds

_WORKSPACES_PER_BATCH_READ = 12
_CONVERT_SCALE = 2  # Python limits the resident codec, and most of its time is the same for any batch
_BATCHES_READ = 7  # whose files are in GPU memory at once


def _host_bytes(array: Array) -> int:
    return array.nbytes if isinstance(array, np.ndarray) else 0


def _file_bytes(source: BatchInput) -> int:
    if isinstance(source, RawBatch):
        return int(source.members.buffer.nbytes)
    return int(source.members.merged()[0].sizes.sum())


class GpuEngine(Engine):
    batch_images = nvimgcodec.MOST_IMAGES
    waiting_batches = 9  # enough to hide the time that the CPU takes for a camera's photo

    def __init__(self, choice: Choice, recipe: Recipe, *, in_process: bool = False) -> None:
        super().__init__(choice, recipe, 0 if in_process else choice.cores, LANES)
        self.turn = TurnLock(self.meter.paused)
        self.budget = MemoryBudget(choice.gpu_memory) if choice.gpu_memory else None
        if self.budget:
            self.reads_ahead = 0  # such a batch could hold the permits that an earlier one waits for
        else:
            self.fewest_ahead = 2  # one is queued on the GPU while the other is prepared
        if choice.codec == choice.encoder == "resident" and not recipe.frames:
            self.convert_scale = _CONVERT_SCALE
        self.gpu = Gpu(choice.devices[0], self.budget.buffers if self.budget else None)
        self._permits, self._admitting = threading.Semaphore(_BATCHES_READ), threading.Lock()
        self._gpu_lanes = Lanes(self.gpu, self.budget)
        self.batch_bytes = self._gpu_lanes.workspace // _WORKSPACES_PER_BATCH_READ
        self._decoders = DecoderChain(self, self._gpu_lanes, self._processes)
        self._encoder = ENCODERS[choice.encoder](choice.cores, self.batch_bytes)

    def _reclaim(self) -> None:
        self.gpu.reclaim()

    @property
    def slow_share(self) -> float:
        return 1.0 if self.recipe.aligned or self.recipe.frames else self._decoders.slow_share

    def read(self, source: BatchInput) -> RoutedBatch:
        if isinstance(source, RoutedBatch):
            return source
        share = _file_bytes(source) / self.budget.files if self.budget else 0
        with self._admit(share) as permit:
            if isinstance(source, ReadRequest) and share > 1:
                with waiting():
                    source = source.read(self.meter)
            elif isinstance(source, ReadRequest):
                source = self.fetch(source, to_gpu=not needs_host_bytes(self.choice.codec), for_caller=False)
            batch = self._decoders.route(source, self._window)
            batch.permit = permit.pop_all()
        return batch

    def _admit(self, share: float) -> contextlib.ExitStack:
        """Wait for room for a batch whose files take this share of the budget's."""
        if (count := min(max(math.ceil(share * _BATCHES_READ), 1), _BATCHES_READ)) == 1:
            acquire(self._permits)
        else:
            with waiting(), self._admitting:  # or two batches could each get half of their permits
                for _ in range(count):
                    self._permits.acquire()
        permit = contextlib.ExitStack()
        permit.callback(self._permits.release, count)
        return permit

    def fetch(self, request: ReadRequest, *, to_gpu: bool, for_caller: bool = True) -> RawBatch:
        reader = GpuReader(self.gpu, self.choice.read_routes, to_gpu=to_gpu, for_caller=for_caller)
        with self.meter.stage("read"):
            members, failures, routes = reader.read(request.members)
        self.meter.add(Stats(read_over=routes))
        return request.with_bytes(members, failures)

    def host_buffer(self, nbytes: int) -> Bytes:
        with self.gpu.stream():
            return self.gpu.host_buffer(nbytes)

    def convert(self, source: BatchInput, encoding: Encoding) -> Converted:
        batch = self.read(source)
        with batch.permit:
            output = Files(self, self._gpu_lanes, batch.seeds, self._encoder, encoding)
            reasons = self._decoders.decode(batch, output)
        return Converted(output.gathered(), output.geometry, batch.sidecar_bytes, reasons)

    def load(self, source: BatchInput, form: ArrayFormat, counts: Sequence[int]) -> Loaded:
        batch = self.read(source)
        with batch.permit:
            output = Arrays(self, self._gpu_lanes, batch, form, counts)
            reasons = self._decoders.decode(batch, output)
        return Loaded(output.images, output.geometry, batch.sidecar_bytes, reasons)

    def load_masks(
        self,
        files: Sequence[list[bytes | None]],
        geometry: Records,
        seeds: Seeds,
        counts: Sequence[int],
        rejected: Collection[int],
    ) -> dict[int, list[list[Array]]]:
        if self.budget:  # which has no share for their files
            return {}
        with self.meter.stage("transform"):
            return load_masks(self._gpu_lanes, self.recipe, files, geometry, seeds, counts, rejected)

    def encode(self, images: Sequence[Array], encoding: Encoding) -> Converted:
        pieces = [piece for stack in images for piece in self._slices(stack)]
        first_rows = bounds_of(np.array(list(map(len, pieces))))
        output = Files(self, self._gpu_lanes, np.zeros(first_rows[-1], np.uint64), self._encoder, encoding)
        reasons: Reasons = {}
        with self._gpu_lanes.acquire() as stream:
            for part in split_by_weight(np.array(list(map(_host_bytes, pieces))), self.batch_bytes):
                stacks = [stream.upload(piece) if _host_bytes(piece) else piece for piece in pieces[part]]
                reasons |= self._encode_stacks(stream, stacks, int(first_rows[part.start]), output)
        return Converted(output.gathered(), output.geometry, [], reasons)

    def _slices(self, stack: Array) -> list[Array]:
        """A stack on the host is uploaded a batch's worth at a time."""
        step = max(1, len(stack) * self.batch_bytes // max(_host_bytes(stack), 1))
        return [stack[start : start + step] for start in range(0, len(stack), step)]

    def _encode_stacks(self, stream: Stream, stacks: list[Array], first_row: int, output: Files) -> Reasons:
        views, sizes = transform.views_of(stacks)
        fits = output.plan(all_rows := first_row + np.arange(len(sizes)), sizes)
        rows, views = all_rows[fits], views[fits]
        self._gpu_lanes.in_groups(
            output.working_bytes(rows), lambda part: output.write(stream, rows[part], views[part])
        )
        return {row: self.recipe.explain_too_large(output.geometry[row]) for row in all_rows[~fits].tolist()}

    def stack(self, images: Sequence[Array]) -> Array:
        with self.gpu.stream() as stream:
            buffer = self.gpu.buffer(len(images) * images[0].nbytes, for_caller=True)
            stack = buffer.view(images[0].dtype).reshape(-1, *images[0].shape)
            for row, image in enumerate(images):
                stream.copy(stack[row], image)
        return stack

    def from_host(self, array: Array) -> Array:
        return self.stack([array])[0]

    def to_host(self, spans: Spans) -> Spans:
        with self.gpu.stream() as stream:
            return to_host(stream, spans)

    def create(self, path: Path) -> Appender:
        return GpuAppender(path, self.gpu, self.choice.write_route)

    def close(self) -> None:
        self._permits.release(1 << 10)  # enough for every thread, so that none waits for a cancelled batch
        super().close()
        self._decoders.close()
        self._encoder.close()
        self.gpu.close()
        linux.trim_heap()  # each engine has new threads, and glibc keeps what the old ones freed
