"""`Reader`: batches of images from any source, epoch after epoch."""

import abc
import dataclasses
import functools
import hashlib
import time
import warnings
from collections.abc import Iterator, Mapping
from typing import Any, Generic, Literal, TypeVar

import numpy as np

from gdsio._util.columns import Array, Ints
from gdsio._util.threads import Closing
from gdsio.codec import video
from gdsio.errors import Reject, UnavailableError, UsageError
from gdsio.loading import state as states
from gdsio.loading.advice import suggest_blocks
from gdsio.loading.assembly import BatchSettings, Prefetched
from gdsio.loading.batch import Batch
from gdsio.loading.blocks import BlockSampler
from gdsio.loading.buckets import Buckets, BucketTable
from gdsio.loading.lazy_batch import plain
from gdsio.loading.lifetime import ResourcePool, while_usable
from gdsio.loading.listing import SOURCE_OPTIONS, list_for_reader
from gdsio.loading.opening import EngineFactory, loader_worker
from gdsio.loading.prefetch import Prefetcher
from gdsio.loading.rejects import RejectList
from gdsio.loading.sampler import Epoch, RankInfo, Sampler
from gdsio.loading.sampling import Sampling
from gdsio.loading.sampling_options import SamplingOptions, Shares
from gdsio.loading.settings import READER_OPTIONS, ImageSettings
from gdsio.options import (
    Sources,
    check,
    one_of,
    optional,
    refuse_unknown,
    source_list,
    switch,
    whole_number,
)
from gdsio.options.parsing import Expected
from gdsio.pipeline.aligned import refuse_unknown_names
from gdsio.pipeline.stats import Stats, route_taken

_FINGERPRINT_SAMPLES = 1024
_EPOCH = whole_number(0, 2**63)

Item = TypeVar("Item")


class Epochs(Closing, Generic[Item]):
    """All that `Reader` and `gdsio.torch.Loader` have in common."""

    _places_labels = False
    _own_options: tuple[str, ...] = ()  # a subclass's, for hints

    def __init__(
        self,
        sources: Sources,
        batch_size: int = 256,
        *,
        shuffle: bool | Literal["blocks"] = False,
        indices: Any = None,
        weights: Any = None,
        epoch_size: int | None = None,
        rank: int | None = None,
        world_size: int | None = None,
        last_batch: str | None = None,
        prefetch: int | None = None,
        decode: bool = True,
        memory: str = "host",
        labels: str = "auto",
        on_error: str = "skip",
        **options: Any,
    ) -> None:
        self.batch_size: int = check("batch_size", whole_number(1), batch_size)
        shuffle = check("shuffle", _shuffle, shuffle)
        rank_info = {
            "rank": check("rank", optional(whole_number(0)), rank),
            "world_size": check("world_size", optional(whole_number(1)), world_size),
            "last_batch": check("last_batch", optional(one_of("keep", "drop", "pad")), last_batch),
        }
        self._rank_options = {name: value for name, value in rank_info.items() if value is not None}
        if world_size is not None:
            RankInfo(**self._rank_options)  # refuses a rank that is not among them
        keywords = [*(Epochs.__init__.__kwdefaults__ or ()), *self._own_options]
        refuse_unknown(options, READER_OPTIONS + SOURCE_OPTIONS + keywords)
        self._settings = settings = self._settings_of(options)
        prefetch = check("prefetch", optional(whole_number(0)), prefetch)
        place = _memory_for_bytes(decode, memory)
        if decode and settings.recipe.frames:
            video.require()
        self._batch_settings = BatchSettings(
            self.batch_size, settings.form, prefetch, place, self._places_labels
        )
        self._factory = EngineFactory(_reading_into_gpu(settings) if place == "gpu" else settings)
        self._rejects = RejectList(on_error)
        if isinstance(sources, Mapping) and weights is None:
            warnings.warn("sources is a dict, whose values are ignored; give shares as weights", stacklevel=2)
        sources = source_list(sources)
        sampling = SamplingOptions.of(indices, weights, epoch_size, sources, shuffle)
        buckets = Buckets(settings.recipe.buckets) if settings.recipe.buckets else None
        if buckets and shuffle == "blocks":
            raise UsageError(
                'shuffle="blocks" cannot go with buckets: ranks read blocks of their own, and would not have '
                "the same bucket at each step; use shuffle=True"
            )
        cores, apart = settings.hardware.cores(), isinstance(sampling.weights, Shares)
        self._catalog = list_for_reader(sources, options | {"labels": labels}, cores, apart=apart)
        if decode:
            refuse_unknown_names(settings.recipe.aligned, self._catalog)
        self._sampling = Sampling(self._catalog, sampling)
        shuffle = shuffle or sampling.with_replacement
        self._seed, self._shuffle = settings.recipe.augmentation.seed, shuffle
        self._blocks: BlockSampler | None = None
        self._loaded_layout: dict[str, Any] = {}  # of a position in mid-epoch, until it is iterated from
        self._bucket_table: BucketTable | None = None
        if buckets:
            orientation, is_first = settings.recipe.pixels.orientation, not self._rank_info().rank
            self._bucket_table = BucketTable(
                self._catalog, self._sampling, buckets, orientation, cores, shows_progress=is_first
            )
        elif shuffle is True and not sampling.with_replacement:
            suggest_blocks(self._catalog)
        for reject in self._catalog.rejects:
            self._rejects.add(reject, reject)
        self._prefetchers: ResourcePool[Prefetcher] = ResourcePool()
        self._epoch, self._position = 0, 0
        self._iteration: object | None = None  # the iteration that moves the position, once one has begun
        # Until `set_epoch` is called, or a warning is given.
        self._watches_epochs = bool(shuffle) or (decode and settings.has_draws)
        self._unfinished = False  # whether that iteration has batches left
        self._stats, self._yielded, self._waited = Stats(), 0, 0.0

    def _settings_of(self, options: Mapping[str, Any]) -> ImageSettings:
        return ImageSettings.of(options)

    def _rank_info(self) -> RankInfo:
        is_plain = self._sampling.is_plain and not self._settings.recipe.buckets
        pads = self._rank_options.get("world_size", 1) > 1 and not is_plain
        options: dict[str, Any] = {"last_batch": "pad" if pads else "keep", **self._rank_options}
        return RankInfo(**options)

    def _knows_world_size(self) -> bool:
        return True

    @abc.abstractmethod
    def _item(self, batch: Batch, labels: Array) -> Item: ...

    def _block_sampler(self) -> BlockSampler:
        world_size = self._rank_info().world_size
        if not self._blocks or self._blocks.world_size != world_size:
            self._blocks = BlockSampler(self._catalog.samples, self._seed, world_size, self._sampling.indices)
        return self._blocks

    def _sampler(self) -> Sampler:
        if self._bucket_table:
            step = self.batch_size * self._rank_info().world_size
            return self._bucket_table.sampler(self._seed, bool(self._shuffle), step)
        if isinstance(self._shuffle, bool):
            return self._sampling.sampler(self._seed, self._shuffle)
        return self._block_sampler()

    def _epoch_from(self, start: int) -> Epoch:
        return self._sampler().epoch(self._epoch, start, self.batch_size, self._rank_info())

    def __len__(self) -> int:
        """Batches in a whole epoch. With `last_batch="keep"`, one whose images are all bad is left out."""
        return len(self._epoch_from(0))

    def __iter__(self) -> Iterator[Item]:
        self._warn_of_wrong_epoch()
        if self._loaded_layout:
            states.check_layout(self._loaded_layout, self._layout())
            self._loaded_layout = {}
        if self._iteration:
            self._epoch, self._position = self._epoch + 1, 0
        iteration = self._iteration = object()
        epoch, taken = self._epoch_from(self._position), 0
        if self._bucket_table and epoch.rank_info.last_batch == "drop" and not epoch.rank_info.rank:
            self._bucket_table.warn_of_unused(self.batch_size * epoch.rank_info.world_size)
        prefetcher = self._prefetchers.take(functools.partial(self._open, epoch.rank_info))
        try:
            steps = while_usable(prefetcher, prefetcher.steps(epoch))
            while taken < len(epoch):
                step = self._next(prefetcher, steps, epoch)
                taken += 1
                if self._iteration is iteration:
                    self._position, self._unfinished = epoch.position_after(taken), taken < len(epoch)
                if step.batch:
                    yield self._item(step.batch, step.labels)
                del step
            if self._iteration is iteration:
                self._epoch, self._position, self._iteration = epoch.number + 1, 0, None
        finally:
            self._prefetchers.release(prefetcher, reusable=taken == len(epoch))

    def _warn_of_wrong_epoch(self) -> None:
        """Counting iterations goes wrong where another process has a count of its own."""
        if not self._watches_epochs:
            return
        if loader_worker():
            problem = (
                f"every new DataLoader worker starts this reader at epoch {self._epoch}, so unless "
                "the workers and their readers persist, each pass repeats the same order and random draws"
            )
        elif self._shuffle and self._iteration and self._unfinished and self._rank_info().world_size > 1:
            problem = (
                f"this rank left epoch {self._epoch} early, and goes on to the next; unless every rank "
                "did so, they now shuffle differently, and each epoch repeats some samples and misses others"
            )
        else:
            return
        self._watches_epochs = False
        warnings.warn(f"{problem}. Call set_epoch(epoch) before each pass", stacklevel=3)

    def _next(self, prefetcher: Prefetcher, steps: Iterator[Prefetched], epoch: Epoch) -> Prefetched:
        started = time.perf_counter()
        step = next(steps)
        for number, reject in step.rejects.items():
            self._rejects.add(number, reject)
        ranks, buckets = epoch.rank_info, self._bucket_table
        if step.batch is None and (ranks.last_batch != "keep" or (buckets and ranks.world_size > 1)):
            candidates = buckets.candidates(step.bucket or 0) if buckets else self._sampling.candidates()
            step = prefetcher.padding_step(epoch.number, candidates, step.bucket)
        self._waited += time.perf_counter() - started
        self._yielded += len(step.batch or ())
        self._stats.add(prefetcher.engine.meter.take())
        return step

    def _open(self, rank_info: RankInfo) -> Prefetcher:
        memory = self._batch_settings.memory
        reads = [] if memory == "host" else self._catalog.archives
        try:
            engine = self._factory.open(rank_info, forked=self._prefetchers.is_forked, reads=reads)
        except UnavailableError as error:
            if memory != "gpu":
                raise
            raise UnavailableError(str(error).replace("codec resident", "memory gpu")) from error
        return Prefetcher(self._catalog, engine, self._batch_settings)

    def set_epoch(self, epoch: int) -> None:
        """Make the next iteration this epoch. A position loaded for that same epoch is kept."""
        epoch = check("epoch", _EPOCH, epoch)
        self._watches_epochs = False
        if self._iteration or epoch != self._epoch:
            self._epoch, self._position, self._iteration, self._loaded_layout = epoch, 0, None, {}

    def state_dict(self) -> dict[str, Any]:
        """The position after the last batch yielded, as plain JSON data.

        It fits any world size and batch size, except in mid-epoch with `shuffle="blocks"` or `buckets`.
        """
        version = states.version_of(self._identity)
        state = {"version": version, "epoch": self._epoch, "position": self._position, **self._identity}
        if not self._has_layout:
            return state
        is_used_up = self._iteration and self._position and self._rank_info().last_batch == "drop"
        if is_used_up and not self._unfinished:
            state["position"] = self._sampling.epoch_size  # so that the dropped samples are not mid-epoch
        return state | (self._loaded_layout or self._layout())

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Make the next iteration carry on from `state`."""
        states.check_identity(state, self._identity)
        size = self._sampling.epoch_size
        position = check("position", whole_number(0, size), state.get("position"))
        epoch = check("epoch", _EPOCH, state.get("epoch"))
        layout = {}
        if self._has_layout and 0 < position < size:
            own = self._layout()
            layout = {name: state.get(name) for name in own}
            states.check_layout(layout, own if self._knows_world_size() else {"batch_size": self.batch_size})
            if not self._bucket_table:  # whose epochs check it themselves
                states.check_position(position, layout)
        self._epoch, self._position, self._iteration, self._loaded_layout = epoch, position, None, layout

    @property
    def _has_layout(self) -> bool:
        return self._shuffle == "blocks" or self._bucket_table is not None

    def _layout(self) -> dict[str, Any]:
        sizes = {"world_size": self._rank_info().world_size, "batch_size": self.batch_size}
        if self._bucket_table:
            return sizes | {"buckets_digest": self._bucket_table.digest}
        return sizes | {"blocks_digest": self._block_sampler().digest}

    @functools.cached_property
    def _identity(self) -> dict[str, Any]:
        """What a state must match. Keys, not paths, so that a dataset can move."""
        count = len(self._catalog.samples)
        some = np.arange(0, count, -(-count // _FINGERPRINT_SAMPLES))
        keys = hashlib.sha256(b"\0".join(self._catalog.samples.keys[some].tolist())).hexdigest()[:16]
        identity = {"samples": count, "keys_digest": keys, "seed": self._seed, "shuffle": self._shuffle}
        buckets = {"buckets": ",".join(self._bucket_table.buckets.names)} if self._bucket_table else {}
        return identity | self._sampling.identity() | buckets

    @property
    def classes(self) -> list[str]:
        """Class names by label, where labels have names."""
        return list(self._catalog.classes)

    @property
    def num_samples(self) -> int:
        """Samples in the sources, over all ranks, whatever `indices` selects."""
        return len(self._catalog.samples)

    @property
    def targets(self) -> Ints:
        """The label of every sample in the sources, or -1. Its first use reads any `.cls` members."""
        return self._sampling.targets

    @property
    def rejects(self) -> list[Reject]:
        """The bad inputs that this process has met so far."""
        return self._rejects.tolist()

    @property
    def stats(self) -> dict[str, Any]:
        """What has done the work so far, and how long the caller has waited for it."""
        choice = self._factory.choice
        return {
            "samples": self._yielded,
            "rejected": len(self.rejects),
            "waited_seconds": round(self._waited, 3),
            "device": choice and choice.device,
            "codec": choice and choice.codec,
            "read_route": route_taken(self._stats.read_over),
            "decoded_by": dict(self._stats.decoded_by),
            "stages": self._stats.stages,
        }

    def close(self) -> None:
        """End every iteration, and free threads, processes and memory. Batches already taken stay valid."""
        self._prefetchers.close()


def _shuffle(value: Any) -> bool | str:
    if isinstance(value, bool):
        return value
    if str(value).strip().lower() != "blocks":
        raise Expected('true, false or "blocks"')
    return "blocks"


def _memory_for_bytes(decode: bool, memory: str) -> str | None:
    memory = check("memory", one_of("host", "gpu"), memory)
    if check("decode", switch, decode) and memory == "gpu":
        raise UsageError("memory says where undecoded bytes go, so it needs decode=False")
    return None if decode else memory


def _reading_into_gpu(settings: ImageSettings) -> ImageSettings:
    """The resident codec is the one whose routes end in GPU memory."""
    return dataclasses.replace(settings, hardware=dataclasses.replace(settings.hardware, codec="resident"))


class Reader(Epochs[Batch]):
    """Iterates over prefetched `Batch`es: CuPy arrays on a GPU, NumPy arrays on the CPU.

    Each iteration is the next epoch. `options` choose the images (`resize`, `fit`, `random_crop`, `flip`,
    `mean`, `std`, `dtype`, `layout`, `seed`) and what makes them (`device`, `codec`, `io`, `workers`).
    `indices`, `weights` and `epoch_size` choose the samples, and `buckets` groups them by aspect ratio.
    With `frames`, the samples are video clips. docs/python.md has them all.
    """

    def _item(self, batch: Batch, labels: Array) -> Batch:
        return plain(batch)
