"""Takes clips through NVDEC and the GPU's transform, and leaves the rest to CPU workers."""

import dataclasses
import functools
import logging
from collections import Counter
from collections.abc import Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, CancelledError, Future, wait

import numpy as np

from gdsio._util.processes import ProcessPool
from gdsio._util.threads import Closing, waiting
from gdsio.codec.video.nvdec import library
from gdsio.codec.video.nvdec.declined import NO_MEMORY, PAST_LIMITS, Declined, require
from gdsio.codec.video.nvdec.decoder import Stalled
from gdsio.codec.video.nvdec.job import Job
from gdsio.codec.video.nvdec.pool import DecoderPool
from gdsio.codec.video.nvdec.session import Frames
from gdsio.errors import GpuMemoryError, Reason, UnavailableError
from gdsio.pipeline.engine import BatchInput, Engine
from gdsio.pipeline.gpu.lanes import Lanes
from gdsio.pipeline.gpu.outputs import Output
from gdsio.pipeline.video.backlog import Backlog
from gdsio.pipeline.video.guarded import guarded_call
from gdsio.pipeline.video.task import ClipTask, Outcome
from gdsio.transform.gpu import upright_sizes, upright_views

_log = logging.getLogger("gdsio")
_THREADS_PER_ENGINE, _FEWEST_THREADS = 2, 4  # since each also waits for its clip's packets and transform
_CORES_PER_ENGINE = 1  # for its jobs and its driver, which gives more clips than decoding on that core
_MOST_CAUSES = 32


def usable(engine: Engine, lanes: Lanes) -> library.Abilities | None:
    """What NVDEC can decode for this engine, or None after logging why it is not used."""
    try:
        if engine.budget:
            raise UnavailableError("gpu_memory cannot limit what NVDEC takes")
        if engine.recipe.uses_lanczos:
            raise UnavailableError("with Lanczos, a clip's pixels would depend on which device resized it")
        with lanes.gpu.stream():
            return library.abilities(lanes.gpu.index)
    except UnavailableError as error:
        _log.log(
            logging.WARNING if library.is_installed() else logging.INFO, "the CPU decodes videos: %s", error
        )
        return None


class NvdecClips(Closing):
    def __init__(
        self, engine: Engine, lanes: Lanes, processes: ProcessPool, abilities: library.Abilities
    ) -> None:
        self._engine, self._lanes, self._processes = engine, lanes, processes
        self._on_cpu = ClipTask(engine.recipe, None)
        self._for_gpu = dataclasses.replace(self._on_cpu, nvdec=abilities)
        self._decoders = DecoderPool(lanes.gpu)
        engines = abilities.engines if processes.workers else 1  # a DataLoader's workers share them
        threads = max(_THREADS_PER_ENGINE * engines, _FEWEST_THREADS)
        kept = max(_CORES_PER_ENGINE * engines + 1, 2)
        self._backlog = Backlog(threads, max(processes.workers - kept, 0))
        self._ahead = 2 * (threads + processes.workers)
        self._causes: set[str] = set()
        self._is_stopped = False

    def decode(self, videos: Iterable[BatchInput], output: Output) -> Iterator[tuple[int, Outcome]]:
        """Each row's clip, as they finish. One with neither frames nor a reason is in `output` already."""
        rows: dict[Future[Outcome], int] = {}

        def finished() -> Iterator[tuple[int, Outcome]]:
            with waiting():
                done = wait(rows, return_when=FIRST_COMPLETED).done
            return ((rows.pop(future), future.result()) for future in done)

        for row, video in enumerate(videos):
            rows[self._backlog.submit(functools.partial(self._decode, video, row, output))] = row
            if len(rows) >= self._ahead:
                yield from finished()
        while rows:
            yield from finished()

    def _decode(self, video: BatchInput, row: int, output: Output, on_gpu: bool) -> Outcome:
        outcome = guarded_call(self._processes, self._for_gpu if on_gpu else self._on_cpu, video)
        if isinstance(outcome, Reason):
            return outcome
        clip, stats = outcome
        if clip.declined:
            self._note(logging.INFO, clip.declined)
        if not clip.job:
            return outcome
        try:
            self._through_nvdec(clip.job, row * len(clip.indices), output)
        except Declined as error:
            if self._is_stopped:
                raise CancelledError from None
            self._note(logging.WARNING if isinstance(error, Stalled) else logging.INFO, str(error))
            return guarded_call(self._processes, self._on_cpu, video)
        stats.decoded_by = Counter(nvdec=1)
        return dataclasses.replace(clip, job=None), stats

    def _through_nvdec(self, job: Job, first_row: int, output: Output) -> None:
        try:
            with self._decoders.lend(job) as decoder, self._engine.meter.stage("decode"):
                for frames in decoder.frames(job):
                    with self._engine.turn:
                        self._write(frames, job.orientation, first_row, output)
        except GpuMemoryError:
            raise Declined(NO_MEMORY) from None

    def _write(self, frames: Frames, orientation: int, first_row: int, output: Output) -> None:
        rows, images = first_row + frames.places, frames.images
        orientations = np.full(len(rows), orientation)
        fits = output.plan(rows, upright_sizes(images.widths, images.heights, orientations))
        require(fits.all(), PAST_LIMITS)
        views, weights = upright_views(images, orientations), output.working_bytes(rows)
        with self._lanes.acquire(int(weights.sum())) as stream:
            self._lanes.in_groups(weights, lambda part: output.write(stream, rows[part], views[part]))

    def _note(self, level: int, cause: str) -> None:
        if cause not in self._causes and (len(self._causes) < _MOST_CAUSES or level > logging.INFO):
            self._causes.add(cause)
            _log.log(level, "NVDEC does not take %s, so the CPU decodes them", cause)

    def stop(self) -> None:
        self._is_stopped = True
        self._backlog.stop()
        self._decoders.close()

    def close(self) -> None:
        """Call it after `stop`, and once the workers are gone, so that no thread waits for them."""
        self._backlog.close()
