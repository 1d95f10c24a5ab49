"""Reading many samples into memory in long reads, and serving batches from there in any order."""

import itertools
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from dataclasses import dataclass
from typing import TypeVar, cast

import numpy as np

from gdsio._util.columns import Bytes, Ints
from gdsio._util.threads import Closing, Threads, result_of
from gdsio._util.urls import is_remote
from gdsio.pipeline.batches import RawBatch, ReadRequest
from gdsio.pipeline.catalog_reader import CatalogReader
from gdsio.pipeline.engine import Engine
from gdsio.pipeline.gathering import ROW_BYTES, Window, gather
from gdsio.pipeline.gpu.engine import GpuEngine
from gdsio.pipeline.long_reads import NO_CHECKSUM, LongReads
from gdsio.sources.tar import TAR
from gdsio.transform.rng import Seeds

Context = TypeVar("Context")
_WINDOWS_HELD = 2  # one is served while the next is read
_GATHERED_AHEAD = 3
_ROOMY_GPU = 12 << 30  # free bytes, of which two windows are a small part


@dataclass
class _Started:
    """A window that is being read or served."""

    window: Future[Window]
    unassigned: int  # samples that it has still to give to a batch
    ungathered: int


class WindowReader(Closing):
    def __init__(self, reader: CatalogReader, engine: Engine) -> None:
        self._reader, self._engine = reader, engine
        self._into_gpu = _can_read_directly(reader, engine)
        self._reads = LongReads(engine.turn)
        # One thread queues a window's reads while the other waits for the last, so storage is never idle.
        self._starter, self._finisher = Threads(1, "gdsio-window"), Threads(1, "gdsio-window")

    def batches(
        self,
        windows: Iterable[tuple[Ints, int]],
        wanted: Iterable[tuple[Context, Ints, Seeds]],
        ahead: int,
        memory: str | None = None,
    ) -> Iterator[tuple[Context, RawBatch]]:
        """The bytes of each `wanted` batch of sample numbers, with its context.

        `windows` gives the samples to read together, and how many of the wanted ones come from them in turn.
        With `memory`, "host" or "gpu", the bytes are there and belong to the caller.
        """
        windows, started, spare = iter(windows), deque[_Started](), deque[Bytes]()

        def start(count: int) -> None:
            for numbers, served in itertools.islice(windows, max(count, 0)):
                queued = self._starter.submit(self._start, numbers, spare)
                started.append(_Started(self._finisher.submit(self._finish, queued), served, served))

        def assign(numbers: Ints) -> Iterator[tuple[Future[Window], Ints]]:
            """Batches of large files can need more windows than are usually held."""
            while len(numbers):
                if not any(each.unassigned for each in started):
                    start(1)
                source = next(each for each in started if each.unassigned)
                own, numbers = np.split(numbers, [source.unassigned])
                source.unassigned -= len(own)
                yield source.window, own

        def work(job: tuple[Context, list[tuple[Future[Window], Ints]], Seeds]) -> tuple[Context, RawBatch]:
            context, parts, seeds = job
            ready = [(result_of(window), numbers) for window, numbers in parts]
            with self._engine.meter.stage("read"):
                return context, gather(self._engine, ready, seeds, memory)

        start(_WINDOWS_HELD)
        jobs = ((context, list(assign(numbers)), seeds) for context, numbers, seeds in wanted)
        for context, batch in self._engine.map(work, jobs, min(ahead, _GATHERED_AHEAD)):
            left = len(batch)
            while started and left >= started[0].ungathered:
                left -= started[0].ungathered
                spare.append(started.popleft().window.result().batch.members.buffer)
            if left:
                started[0].ungathered -= left
            start(_WINDOWS_HELD - len(started))
            yield context, batch
            del context, batch

    def _start(self, numbers: Ints, spare: deque[Bytes]) -> Callable[[], Window]:
        """Returns a function that waits for the window."""
        numbers = np.unique(numbers)
        with self._engine.meter.stage("read"):
            request = self._reader.request(self._reader.catalog.samples.take(numbers))
            if self._into_gpu:
                spare.clear()  # the GPU's pool does the reusing
                return lambda: self._read_into_gpu(numbers, request)
            reading = self._reads.start(request.members, _reusing(spare))
        return lambda: Window(numbers, request.with_bytes(reading.spans, reading.wait()), reading.checksums)

    def _finish(self, queued: Future[Callable[[], Window]]) -> Window:
        with self._engine.meter.stage("read"):
            return queued.result()()

    def _read_into_gpu(self, numbers: Ints, request: ReadRequest) -> Window:
        with self._engine.turn:
            batch = cast(GpuEngine, self._engine).fetch(request, to_gpu=True, for_caller=False)
        return Window(numbers, batch, np.full(len(batch.members), NO_CHECKSUM))

    def stop(self) -> None:
        """Start no more reads."""
        for part in (self._finisher, self._starter, self._reads):
            part.stop()

    def close(self) -> None:
        self.stop()
        for part in (self._finisher, self._starter, self._reads):
            part.close()


def _can_read_directly(reader: CatalogReader, engine: Engine) -> bool:
    """Whether windows go to GPU memory, which only a route through cuFile is worth."""
    is_local_tar = (each.kind == TAR and not is_remote(each.path) for each in reader.catalog.containers)
    has_room = isinstance(engine, GpuEngine) and not engine.budget and engine.gpu.free_bytes >= _ROOMY_GPU
    return (
        engine.choice.read_route != "compat" and has_room and not engine.recipe.frames and all(is_local_tar)
    )


def _reusing(spare: deque[Bytes]) -> Callable[[int], Bytes]:
    """Fresh memory costs about as much to touch as to fill, so a finished window's is used again."""

    def allocate(nbytes: int) -> Bytes:
        buffer = spare.popleft() if spare else None
        spare.clear()
        if buffer is not None and len(buffer) >= nbytes + ROW_BYTES:
            return buffer
        del buffer
        rows = (nbytes + nbytes // 8) // ROW_BYTES + 2  # the next may be larger, and unused pages are free
        return np.empty(rows * ROW_BYTES, np.uint8)

    return allocate
