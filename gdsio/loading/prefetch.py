"""Loads an epoch's batches ahead of the caller."""

import dataclasses
import itertools
import math
from collections import deque
from collections.abc import Iterable, Iterator

import numpy as np

from gdsio._util.columns import Ints, Records, records
from gdsio._util.threads import Closing
from gdsio.catalog import Catalog
from gdsio.errors import BadInputError
from gdsio.loading.assembly import Assembler, BatchSettings, Prefetched, Run
from gdsio.loading.blocks import BlockSampler
from gdsio.loading.epoch_chain import EpochChain
from gdsio.loading.opening import loader_worker
from gdsio.loading.sampler import Epoch
from gdsio.loading.scratch import ScratchBudget
from gdsio.options import ArrayFormat
from gdsio.pipeline import Engine
from gdsio.pipeline.batches import ReadRequest
from gdsio.pipeline.catalog_reader import BatchLimits, CatalogReader
from gdsio.pipeline.engine import BatchInput
from gdsio.pipeline.stats import Stats
from gdsio.pipeline.windows import WindowReader
from gdsio.transform.geometry import Recipe, View
from gdsio.transform.rng import Seeds, sample_seeds
from gdsio.transform.values import level_table

_OUTPUT_PER_READ_BYTE = 6  # so that runs shrink with a small GPU, as its reads do
_RUNS_AHEAD, _FEWEST_RUNS_AHEAD = 4, 3
_DOWNLOAD_SAMPLES, _DOWNLOAD_BYTES = 1024, 120 << 20  # of a run
_PADDING_SEARCH = 32
_MASK_BYTES = 4  # a pixel, at most


def run_shape(engine: Engine, form: ArrayFormat, batch_size: int, prefetch: int | None) -> tuple[int, int]:
    """How many batches to decode together, and how many such runs to have under way."""
    most_bytes = _OUTPUT_PER_READ_BYTE * engine.batch_bytes
    views = engine.recipe.outputs(form)
    batch_bytes = batch_size * sum(_output_bytes(view, engine.recipe) for view in views)
    batches = max(1, min(engine.batch_images // batch_size, int(most_bytes / batch_bytes)))
    if prefetch is None:
        runs = _FEWEST_RUNS_AHEAD if batch_bytes > most_bytes else _RUNS_AHEAD
    else:
        batches, runs = _within(prefetch, batches)
    if not engine.budget:
        return batches, runs
    if not all(view.recipe.is_stacked for view in views):  # only the files' headers tell the batches' sizes
        return 1, 1
    return batches, min(runs, engine.budget.runs_ahead(batch_bytes, batches))


def _download_shape(batch_size: int, prefetch: int | None) -> tuple[int, int]:
    """As `run_shape`, for undecoded bytes from a store. One batch makes too few requests."""
    batches = max(1, _DOWNLOAD_SAMPLES // batch_size)
    return (batches, _RUNS_AHEAD) if prefetch is None else _within(prefetch, batches)


def _within(prefetch: int, batches: int) -> tuple[int, int]:
    held = prefetch + 1  # with the one that the caller has
    batches = max(1, min(batches, held // _FEWEST_RUNS_AHEAD))
    return batches, held // batches


def _output_bytes(view: View, recipe: Recipe) -> float:
    """Of one sample, with its masks, pairs and frames."""
    if not (size := view.recipe.usual_size):
        return math.inf
    images = 1 + sum(scale**2 for scale in (recipe.aligned.pairs or {}).values())
    pixel = 3 * images * level_table(view.form).itemsize + _MASK_BYTES * len(recipe.aligned.masks or ())
    return float(math.prod(size) * pixel * (recipe.frames.frames or 1))


def _cut_after_short_batches(order: Iterable[Records], batch_size: int) -> Iterator[Records]:
    """Only a run's last batch may be short, but every bucket can end in one."""
    for part in order:
        counts = np.unique(part["batch"], return_counts=True)[1]
        yield from np.split(part, np.cumsum(counts)[counts < batch_size])


class Prefetcher(Closing):
    def __init__(self, catalog: Catalog, engine: Engine, settings: BatchSettings) -> None:
        self.engine, self._catalog, self._settings = engine, catalog, settings
        self._reader = CatalogReader(catalog)
        self._scratch = ScratchBudget(self._reader)
        self._windows = WindowReader(self._reader, engine)
        self._assembler = Assembler(catalog, self._reader, engine, settings)
        self._chain: EpochChain | None = None
        self._steps: Iterator[Prefetched] = iter(())

    def steps(self, epoch: Epoch) -> Iterator[Prefetched]:
        """Take just `len(epoch)` of them, and all of those before the next call."""
        if (chain := self._chain) and chain.serve(epoch):
            return self._steps
        if chain and chain.is_ahead:
            chain.is_cancelled = True
            deque(self._steps, maxlen=0)  # a batch that was read holds its place until it has been decoded
        self._chain = EpochChain(epoch, chain, may_go_on=self._scratch.keeps_all(epoch.rank_info))
        steps = self._flow(self._chain)
        self._steps = steps if self._chain.goes_on else iter(())  # or it would keep its buffers for nothing
        return steps

    def _flow(self, chain: EpochChain) -> Iterator[Prefetched]:
        settings, engine = self._settings, self.engine
        size, run_bytes = settings.batch_size, engine.batch_bytes
        if self._downloads_long_runs(chain.served):
            (batches, ahead), run_bytes = _download_shape(size, settings.prefetch), _DOWNLOAD_BYTES
        else:
            batches, ahead = run_shape(engine, settings.form, size, settings.prefetch)
        releases, stops = self._scratch.plan(chain.served), deque[int]()
        work = self._with_sources(chain, BatchLimits(run_bytes, batches * size, size), stops, ahead)
        if settings.memory:
            results = ((steps, Stats()) for steps in engine.map(self._assembler.fetch, work, ahead))
        else:
            by_default = settings.prefetch is None
            results = engine.flow(work, self._load, ahead, read_further=by_default, frugal=by_default)
        for steps, stats in results:
            engine.meter.add(stats)
            stop = stops.popleft()
            if releases:
                self._reader.release(stop)
            while steps:
                yield steps.pop(0)  # and hold no batch longer than the caller does

    def _downloads_long_runs(self, epoch: Epoch) -> bool:
        """They take memory, and a window or a DataLoader's workers make enough requests without them."""
        if self.engine.budget or isinstance(epoch.sampler, BlockSampler) or loader_worker():
            return False
        return bool(self._settings.memory) and self._reader.is_remote

    def _load(self, run: Run, source: BatchInput) -> tuple[list[Prefetched], Stats]:
        """What is prefetched for an epoch that never comes is not counted."""
        with self.engine.meter.holding_back() as stats:
            return self._assembler.load(run, source), stats

    def _runs(self, epoch: Epoch, limits: BatchLimits, stops: deque[int]) -> Iterator[Run]:
        """Several batches at a time, and fewer where their files are large. `stops` gets their ends."""
        size, refill = self._settings.batch_size, epoch.rank_info.last_batch != "keep"
        has_buckets = bool(self.engine.recipe.buckets)
        order = _cut_after_short_batches(epoch.order(), size) if has_buckets else epoch.order()
        for run in self._reader.batches(order, limits, join=not has_buckets):
            stops.append(run.stop)
            yield Run(run.order, run.samples, epoch.number, refill)

    def _with_sources(
        self, chain: EpochChain, limits: BatchLimits, stops: deque[int], ahead: int
    ) -> Iterator[tuple[Run, BatchInput]]:
        """Each run with where its bytes lie, or in an order of blocks with the bytes themselves."""

        def runs(epochs: Iterable[Epoch]) -> Iterator[Run]:
            every = (run for epoch in epochs for run in self._runs(epoch, limits, stops))
            return itertools.takewhile(lambda _: not chain.is_cancelled, every)

        if not isinstance(sampler := chain.served.sampler, BlockSampler):
            return map(self._request, runs(chain))
        for_windows, for_runs = itertools.tee(chain)
        windows = (window for epoch in for_windows for window in sampler.windows(epoch))
        wanted = ((run, run.order["sample"], self._seeds(run)) for run in runs(for_runs))
        return self._windows.batches(windows, wanted, ahead, self._settings.memory)

    def _seeds(self, run: Run) -> Seeds:
        return sample_seeds(run.order["draw"], self.engine.recipe.augmentation.seed, run.epoch)

    def _request(self, run: Run) -> tuple[Run, ReadRequest]:
        request = self._reader.request(run.samples, self._seeds(run))
        return run, dataclasses.replace(request, buckets=run.buckets)

    def padding_step(self, epoch: int, candidates: Iterable[Ints], bucket: int | None = None) -> Prefetched:
        """A batch of nothing but padding from `candidates`, to replace one whose samples were all bad."""
        most = _PADDING_SEARCH
        for numbers in (some[at : at + most] for some in candidates for at in range(0, len(some), most)):
            buckets = {} if bucket is None else {"bucket": np.full(len(numbers), bucket)}
            order = records(sample=numbers, draw=numbers, padded=np.ones(len(numbers), bool), **buckets)
            work = self._request(Run(order, self._catalog.samples.take(numbers), epoch, refill=False))
            for step in self._assembler.fetch(work) if self._settings.memory else self._assembler.load(*work):
                if step.batch:
                    return self._assembler.repeated(step.batch)
        raise BadInputError("not one image of the sources could be read; see the reader's rejects")

    def close(self) -> None:
        self._steps = iter(())  # it refers to this object, and may hold batches
        self._windows.stop()
        self._reader.close()
        self.engine.close()
        self._windows.close()
