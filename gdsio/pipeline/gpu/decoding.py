"""Gets a batch's images onto the GPU: from the first GPU decoder that takes them, or else from the CPU."""

import contextlib
import math
from dataclasses import dataclass, field

import numpy as np

from gdsio._util.columns import Ints, Spans
from gdsio._util.processes import ProcessPool
from gdsio.codec.registry import DECODERS
from gdsio.cuda.images import GpuImages
from gdsio.cuda.spans import to_host
from gdsio.cuda.stream import Stream
from gdsio.pipeline.batches import RawBatch, Reasons
from gdsio.pipeline.engine import Engine
from gdsio.pipeline.gpu.fallback import Chunk, CpuFallback, Job
from gdsio.pipeline.gpu.lanes import Lanes
from gdsio.pipeline.gpu.outputs import Output
from gdsio.pipeline.gpu.route_run import RouteRun, Work
from gdsio.pipeline.gpu.routing import Route, Router
from gdsio.transform.gpu import upright_views

_MOST_SIDECAR_BYTES = 16 << 20


@dataclass(kw_only=True)
class RoutedBatch(RawBatch):
    """A batch whose files are on the GPU and have their decoders. The CPU has begun on its share."""

    files: Spans
    routes: list[Route]
    cpu_jobs: list[Job]
    sidecar_bytes: list[bytes]
    # Closing it admits another batch.
    permit: contextlib.ExitStack = field(default_factory=contextlib.ExitStack)


class DecoderChain:
    def __init__(self, engine: Engine, lanes: Lanes, processes: ProcessPool) -> None:
        self._meter, self._lanes, self._gpu = engine.meter, lanes, lanes.gpu
        self._most_file_bytes = engine.budget.files if engine.budget else math.inf
        choice, pixels = engine.choice, engine.recipe.pixels
        decoders = [kind(self._gpu.index, choice.cores, pixels) for kind in DECODERS[choice.codec]]
        self._fallback = CpuFallback(engine, self._gpu, processes)
        self._router = Router(decoders, engine.recipe, self._fallback.workers)
        self._routed_files = self._slow_files = 0

    @property
    def slow_share(self) -> float:
        return self._slow_files / max(self._routed_files, 1)

    def route(self, raw: RawBatch, window: int) -> RoutedBatch:
        with self._meter.stage("decode"), self._gpu.stream() as stream:
            files = self._gpu.upload(stream, _to_upload(raw.images, self._most_file_bytes))
            readable = np.arange(len(raw))
            if raw.reasons:
                readable = np.delete(readable, list(raw.reasons))
            sidecars = to_host(stream, raw.sidecars, wait=False)  # they arrive with the headers
            routes, rest = self._router.route(stream, files, readable, window)
            jobs = self._on_cpu(stream, raw, rest)
        self._routed_files += len(readable)
        self._slow_files += len(rest) + sum(len(route.rows) for route in routes if not route.decoder.is_async)
        return RoutedBatch(
            **vars(raw), files=files, routes=routes, cpu_jobs=jobs, sidecar_bytes=sidecars.tolist()
        )

    def _on_cpu(self, stream: Stream, raw: RawBatch, rows: Ints, *, transform: bool = False) -> list[Job]:
        if not len(rows):
            return []
        files = raw.with_images(rows, to_host(stream, raw.images[rows]))
        return [self._fallback.start(rows, files, transform=transform)]

    def decode(self, batch: RoutedBatch, output: Output) -> Reasons:
        """Write every good image to `output`. A lane is held for GPU work only, never to wait for the CPU."""
        jobs, reasons = batch.cpu_jobs, dict(batch.reasons)
        for invalid, unwritten in self._on_gpu(batch, output):
            if len(invalid) or len(unwritten):
                with self._gpu.stream() as stream:
                    jobs += self._on_cpu(stream, batch, invalid)
                    jobs += self._on_cpu(stream, batch, unwritten, transform=True)
        batch.members = batch.files = Spans.of([])
        if not any(job.queued for job in jobs):
            batch.permit.close()  # later batches go on while this one waits, as for one large image
        while jobs:
            for chunk in self._fallback.chunks(job := jobs.pop(0)):
                reasons |= chunk.reasons
                if len(unwritten := self._write_chunk(chunk, output)):
                    jobs.append(self._fallback.retry(job, unwritten))
                self._fallback.count(chunk, unwritten)
        return reasons

    def _on_gpu(self, batch: RoutedBatch, output: Output) -> list[tuple[Ints, Ints]]:
        """For each route, the rows that its decoder found invalid, and the others that were not written."""
        runs = [
            RouteRun(self._meter, self._lanes, batch.files, batch.images, route, output)
            for route in batch.routes
        ]
        with contextlib.ExitStack() as waits:
            for run in runs:
                if run.is_async:
                    waits.callback(run.start())
            if rest := [run for run in runs if not run.is_async]:
                with self._lane(output, max(run.work.nbytes for run in rest)) as stream:
                    for run in rest:
                        run.decode(stream)
        return [run.finish() for run in runs]

    def _lane(self, output: Output, needed: int) -> contextlib.AbstractContextManager[Stream]:
        """A program shares the GPU with its model, and a job's memory must not depend on its length."""
        return self._lanes.acquire(needed if output.is_async else None)

    def _write_chunk(self, chunk: Chunk, output: Output) -> Ints:
        """Returns the rows that were not written."""

        def upload(places: Ints) -> None:
            pixels = chunk.pixels[places]
            start, stop = pixels.offsets[0], pixels.offsets[-1] + pixels.sizes[-1]
            pixels = Spans(stream.upload(pixels.buffer[start:stop]), pixels.offsets - start, pixels.sizes)
            images = GpuImages.within(pixels, *chunk.sizes[places].T)
            output.write(stream, chunk.rows[places], upright_views(images, np.ones(len(places), int)))

        work = Work.plan(chunk.rows, chunk.sizes, chunk.pixels.sizes, output)
        with self._lane(output, work.nbytes) as stream:
            if chunk.transformed:
                output.write_transformed(stream, chunk.transformed)
            work.do(self._lanes, upload)
        return chunk.rows[~work.done]

    def close(self) -> None:
        self._fallback.close()
        for decoder in self._router.decoders:
            decoder.close()


def _to_upload(images: Spans, most_bytes: float) -> Spans:
    """Images on the host, apart from any large sidecars that were read with them.

    Past `most_bytes` the largest are left empty, so that no decoder takes them and they go to the CPU.
    """
    most_kept = min(2 * images.sizes.sum() + _MOST_SIDECAR_BYTES, most_bytes) if images.on_host else math.inf
    if images.buffer.nbytes <= most_kept:
        return images
    order, sizes = np.argsort(images.sizes, kind="stable"), images.sizes.copy()
    sizes[order[np.cumsum(sizes[order]) > most_bytes]] = 0
    return Spans.of(Spans(images.buffer, images.offsets, sizes).views())
