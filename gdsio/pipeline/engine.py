"""The stages that `convert`, `Reader`, `Decoder` and `Writer` share, whichever device runs them.

Shutdown: an error in any stage reaches whoever iterates `flow`. `close` kills the worker processes first,
so that no thread waits for them, then joins the threads, then frees memory.
"""

import abc
import contextlib
import functools
from collections.abc import Callable, Collection, Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future
from pathlib import Path
from typing import TypeVar

from gdsio._util.columns import Array, Bytes, Records, Spans, join_into
from gdsio._util.processes import ProcessPool
from gdsio._util.threads import Closing, Threads, in_order, ordered_map, prefetched
from gdsio.options import ArrayFormat, Encoding
from gdsio.pipeline.batches import Converted, Loaded, RawBatch, ReadRequest
from gdsio.pipeline.choice import Choice
from gdsio.pipeline.gpu.budget import MemoryBudget
from gdsio.pipeline.stats import Meter
from gdsio.storage.local.appending import Appender
from gdsio.transform.geometry import Recipe
from gdsio.transform.rng import Seeds

Context = TypeVar("Context")
Result = TypeVar("Result")
BatchInput = ReadRequest | RawBatch

_READ_AHEAD = 3


class Engine(Closing):
    """Several threads each take a batch through the stages, which is how the stages overlap."""

    batch_images: int
    batch_bytes: int
    waiting_batches = 1  # under way besides those in the lanes
    reads_ahead = _READ_AHEAD
    fewest_ahead: int | None = None  # how many a `frugal` flow begins with, if not all
    convert_scale = 1  # how many times as large the batches of a job are
    budget: MemoryBudget | None = None
    turn: contextlib.AbstractContextManager[None] = contextlib.nullcontext()

    def __init__(self, choice: Choice, recipe: Recipe, workers: int, lanes: int) -> None:
        self.choice, self.recipe, self.lanes = choice, recipe, lanes
        self.meter = Meter()
        self._window = 1  # the batches under way at once
        self._processes = ProcessPool(workers)
        self._readers = Threads(_READ_AHEAD + 2, "gdsio-read")
        self._lanes = Threads(lanes + self.waiting_batches, "gdsio-lane")

    def flow(
        self,
        batches: Iterable[tuple[Context, BatchInput]],
        process: Callable[[Context, BatchInput], Result],
        ahead: int | None = None,
        read_further: bool = True,
        frugal: bool = False,
    ) -> Generator[Result, None, None]:
        """Read and process batches side by side, and give the results in order.

        At most `ahead` results are ready or under way. With `read_further`, a few more are being read.
        With `frugal` they are fewer, until slow files keep the caller waiting.
        """

        def run(reading: tuple[Context, Future[BatchInput]]) -> Result:
            source = reading[1].result()
            with self.turn:
                return process(reading[0], source)

        reads = ((context, self._readers.submit(self._in_turn, self.read, each)) for context, each in batches)
        most = ahead or self.lanes + self.waiting_batches
        further = self.reads_ahead * read_further
        self._window = most + further
        futures = self._submitted(run, prefetched(reads, further))
        return in_order(futures, self._fewest(most, frugal), lambda: most if self.slow_share else 0)

    def map(
        self, work: Callable[[Context], Result], items: Iterable[Context], ahead: int, frugal: bool = False
    ) -> Generator[Result, None, None]:
        futures = self._submitted(functools.partial(self._in_turn, work), items)
        return in_order(futures, self._fewest(ahead, frugal), lambda: ahead)

    def _fewest(self, ahead: int, frugal: bool) -> int:
        return min(ahead, self.fewest_ahead or ahead) if frugal else ahead

    def _submitted(
        self, work: Callable[[Context], Result], items: Iterable[Context]
    ) -> Iterator[Future[Result]]:
        def submit(item: Context) -> Future[Result]:
            self._reclaim()
            return self._lanes.submit(work, item)

        return map(submit, items)

    def _reclaim(self) -> None:
        """Take back the memory of the batches that the caller has dropped. It runs on the caller's thread."""

    @property
    def slow_share(self) -> float:
        """The share of files so far that can make a batch take much longer than the time between two."""
        return 1.0

    @property
    def workers(self) -> int:
        return max(self._processes.workers, 1)

    def in_workers(
        self, work: Callable[[Context], Result], items: Iterable[Context]
    ) -> Generator[Result, None, None]:
        """The results of CPU worker processes, in order."""
        return ordered_map(self._processes, work, items, self.workers + 1)

    def _in_turn(self, work: Callable[[Context], Result], item: Context) -> Result:
        with self.turn:
            return work(item)

    def gather(self, pieces: Sequence[memoryview]) -> Bytes:
        """The pieces end to end, in the host memory that this engine works from best."""
        return join_into(self.host_buffer(sum(map(len, pieces))), pieces)

    @abc.abstractmethod
    def host_buffer(self, nbytes: int) -> Bytes: ...

    @abc.abstractmethod
    def fetch(self, request: ReadRequest, *, to_gpu: bool) -> RawBatch:
        """A batch's bytes, in memory that belongs to the caller."""

    @abc.abstractmethod
    def read(self, source: BatchInput) -> BatchInput:
        """Prefetch a batch's bytes and start any slow work on them, if that helps this engine."""

    @abc.abstractmethod
    def convert(self, source: BatchInput, encoding: Encoding) -> Converted: ...

    @abc.abstractmethod
    def load(self, source: BatchInput, form: ArrayFormat, counts: Sequence[int]) -> Loaded:
        """Arrays that belong to the caller and are ready for any stream, in stacks of `counts` rows."""

    def load_masks(
        self,
        files: Sequence[list[bytes | None]],
        geometry: Records,
        seeds: Seeds,
        counts: Sequence[int],
        rejected: Collection[int],
    ) -> dict[int, list[list[Array]]]:
        """The stacks by field and view, of each batch whose masks need no CPU worker."""
        return {}

    @abc.abstractmethod
    def encode(self, images: Sequence[Array], encoding: Encoding) -> Converted:
        """Files from (N, H, W, 3) uint8 stacks, on the host or on a GPU."""

    @abc.abstractmethod
    def stack(self, images: Sequence[Array]) -> Array:
        """Copy arrays of one shape, which `load` made, into one."""

    def from_host(self, array: Array) -> Array:
        """The array where `load` leaves its images."""
        return array

    @abc.abstractmethod
    def to_host(self, spans: Spans) -> Spans: ...

    @abc.abstractmethod
    def create(self, path: Path) -> Appender:
        """A new file on the write route."""

    def close(self) -> None:
        self._processes.close()
        for threads in (self._readers, self._lanes):
            threads.stop()
        for threads in (self._readers, self._lanes):
            threads.close()
