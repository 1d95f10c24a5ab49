"""`Reader`: batches of pictures from any source, epoch after epoch."""

import dataclasses
import functools
import hashlib
import time
from collections.abc import Generator, Iterator, Mapping
from typing import Any, Self

import numpy as np

from gdsio.errors import GdsioError, Reject, UsageError
from gdsio.loading.batch import Batch
from gdsio.loading.epochs import Epoch, Seat
from gdsio.loading.feed import Delivery, Feed, Step
from gdsio.loading.lifetime import Keeper, choose_for_loading
from gdsio.loading.rejects import RejectList
from gdsio.loading.settings import PICTURE_OPTIONS, PictureSettings
from gdsio.options import (
    Dataset,
    Sources,
    check,
    one_of,
    optional,
    refuse_unknown,
    source_list,
    switch,
    whole_number,
)
from gdsio.parallel import ProcessPool, usable_cores
from gdsio.pipeline import Choice, open_engine
from gdsio.pipeline.tally import Tally, route_taken
from gdsio.sources import list_sources

STATE_VERSION = 1
LAST_BATCH = one_of("keep", "drop", "pad")
_FINGERPRINT_SAMPLES = 1024
_KEYWORDS = ["batch_size", "shuffle", "rank", "world_size", "last_batch", "prefetch", "labels", "on_error"]


class Epochs:
    """All that `Reader` and `gdsio.torch.Loader` have in common."""

    def __init__(
        self,
        sources: Sources,
        settings: PictureSettings,
        *,
        batch_size: int,
        shuffle: bool,
        prefetch: int | None,
        decode: bool,
        memory: str,
        labels: str,
        on_error: str,
    ) -> None:
        self.batch_size: int = check("batch_size", whole_number(1), batch_size)
        self._settings, self._shuffle = settings, check("shuffle", switch, shuffle)
        memory = check("memory", one_of("host", "gpu"), memory)
        if check("decode", switch, decode) and memory == "gpu":
            raise UsageError("memory says where undecoded bytes go, so it needs decode=False")
        prefetch = check("prefetch", optional(whole_number(0)), prefetch)
        self._delivery = Delivery(self.batch_size, settings.form, prefetch, None if decode else memory)
        self._rejects = RejectList(on_error)
        with ProcessPool(settings.hardware.workers or usable_cores()) as pool:
            self._catalog = list_sources(
                source_list(sources), labels=Dataset.pick({"labels": labels}).labels, pool=pool
            )
        for reject in self._catalog.rejects:
            self._rejects.add(reject, reject)
        self._feeds: Keeper[Feed] = Keeper()
        self._epoch, self._position = 0, 0
        self._walker: object | None = None  # the iteration that moves the position, once one has begun
        self._tally, self._handed_over, self._waited = Tally(), 0, 0.0
        self._choice: Choice | None = None

    def _seat(self) -> Seat:
        raise NotImplementedError

    def _plan(self, start: int) -> Epoch:
        seed = self._settings.recipe.augmentation.seed if self._shuffle else None
        return Epoch(self._epoch, start, len(self._catalog.samples), self.batch_size, seed, self._seat())

    def __len__(self) -> int:
        """Batches in a whole epoch. With `last_batch="keep"`, one whose images are all bad is left out."""
        return len(self._plan(0))

    def _batches(self) -> Generator[Batch, None, None]:
        if self._walker:
            self._epoch, self._position = self._epoch + 1, 0
        walker = self._walker = object()
        epoch, taken = self._plan(self._position), 0
        feed = self._feeds.take(functools.partial(self._open, epoch.seat))
        try:
            steps = feed.steps(epoch)
            while taken < len(epoch):
                batch = self._next(feed, steps, epoch)
                taken += 1
                if self._walker is walker:
                    self._position = epoch.position_after(taken)
                if batch:
                    yield batch
                    del batch
            if self._walker is walker:
                self._epoch, self._position, self._walker = epoch.number + 1, 0, None
        finally:
            self._feeds.give_back(feed, reusable=taken == len(epoch))

    def _next(self, feed: Feed, steps: Iterator[Step], epoch: Epoch) -> Batch | None:
        if not self._feeds.holds(feed):
            raise GdsioError(
                "this iteration has ended: its reader was closed, or the process was forked; start another"
            )
        started = time.perf_counter()
        step = next(steps)
        for number, reject in step.rejects.items():
            self._rejects.add(number, reject)
        batch = step.batch
        if batch is None and epoch.seat.last_batch != "keep":
            batch = feed.spare_batch(epoch.number)
        self._waited += time.perf_counter() - started
        self._handed_over += len(batch or ())
        self._tally.add(feed.engine.meter.take())
        return batch

    def _open(self, seat: Seat) -> Feed:
        hardware, memory, forked = self._settings.hardware, self._delivery.memory, self._feeds.is_forked
        if memory == "gpu":
            hardware = dataclasses.replace(hardware, codec="resident")  # which reads into GPU memory
        tars = [tar.path for tar in self._catalog.containers if tar.kind == "tar" and memory != "host"]
        self._choice = choose_for_loading(
            hardware,
            forked=forked,
            reads=tars,
            gpu=seat.gpu,
            neighbours=seat.neighbours,
            quiet=bool(self._choice),
        )
        engine = open_engine(self._choice, self._settings.recipe, in_process=forked)
        return Feed(self._catalog, engine, self._delivery)

    def set_epoch(self, epoch: int) -> None:
        """Make the next iteration this epoch. A position loaded for that same epoch is kept."""
        epoch = check("epoch", whole_number(0, 2**63), epoch)
        if self._walker or epoch != self._epoch:
            self._epoch, self._position, self._walker = epoch, 0, None

    def state_dict(self) -> dict[str, Any]:
        """The position after the last batch handed over. It is plain JSON data, and fits any world size."""
        return {"version": STATE_VERSION, "epoch": self._epoch, "position": self._position, **self._identity}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Make the next iteration carry on from `state`."""
        if not isinstance(state, Mapping) or state.get("version") != STATE_VERSION:
            raise UsageError("this is not a reader's state, or is one from a newer gdsio")
        for name, own in self._identity.items():
            if state.get(name) != own:
                raise UsageError(
                    f"the state is of another reader: its {name} is {state.get(name)!r}, not {own!r}"
                )
        self._position = check("position", whole_number(0, len(self._catalog.samples)), state.get("position"))
        self._epoch, self._walker = check("epoch", whole_number(0, 2**63), state.get("epoch")), None

    @functools.cached_property
    def _identity(self) -> dict[str, Any]:
        """What a position is meaningless without. Keys, not paths, so that a dataset can move."""
        count = len(self._catalog.samples)
        some = np.arange(0, count, -(-count // _FINGERPRINT_SAMPLES))
        keys = hashlib.sha256(b"\0".join(self._catalog.samples.keys[some].tolist())).hexdigest()[:16]
        seed = self._settings.recipe.augmentation.seed
        return {"samples": count, "keys_digest": keys, "seed": seed, "shuffle": self._shuffle}

    @property
    def classes(self) -> list[str]:
        """Class names by label, where labels have names."""
        return list(self._catalog.classes)

    @property
    def num_samples(self) -> int:
        """Samples in the sources, over all ranks."""
        return len(self._catalog.samples)

    @property
    def rejects(self) -> list[Reject]:
        """The bad inputs that this process has met so far."""
        return self._rejects.tolist()

    @property
    def stats(self) -> dict[str, Any]:
        """What has done the work so far, and how long the caller has waited for it."""
        return {
            "samples": self._handed_over,
            "rejected": len(self.rejects),
            "waited_seconds": round(self._waited, 3),
            "device": self._choice and self._choice.device,
            "codec": self._choice and self._choice.codec,
            "read_route": route_taken(self._tally.read_over),
            "decoded_by": dict(self._tally.decoded_by),
            "stages": self._tally.stages,
        }

    def close(self) -> None:
        """End every iteration, and free threads, processes and memory. Batches already taken stay valid."""
        self._feeds.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def settings_of(options: Mapping[str, Any], *, torch: bool = False) -> PictureSettings:
    refuse_unknown(options, PICTURE_OPTIONS + _KEYWORDS)
    return PictureSettings.of(options, torch=torch)


class Reader(Epochs):
    """Iterates over prefetched `Batch`es: CuPy arrays on a GPU, NumPy arrays on the CPU.

    Each iteration is the next epoch. `options` choose the pictures (`resize`, `fit`, `random_crop`, `flip`,
    `mean`, `std`, `dtype`, `layout`, `seed`) and what makes them (`device`, `codec`, `io`, `workers`).
    docs/python.md has them all.
    """

    def __init__(
        self,
        sources: Sources,
        batch_size: int = 256,
        *,
        shuffle: bool = False,
        rank: int = 0,
        world_size: int = 1,
        last_batch: str = "keep",
        prefetch: int | None = None,
        decode: bool = True,
        memory: str = "host",
        labels: str = "auto",
        on_error: str = "skip",
        **options: Any,
    ) -> None:
        self._own_seat = Seat(
            check("rank", whole_number(0), rank),
            check("world_size", whole_number(1), world_size),
            check("last_batch", LAST_BATCH, last_batch),
        )
        super().__init__(
            sources,
            settings_of(options),
            batch_size=batch_size,
            shuffle=shuffle,
            prefetch=prefetch,
            decode=decode,
            memory=memory,
            labels=labels,
            on_error=on_error,
        )

    def _seat(self) -> Seat:
        return self._own_seat

    def __iter__(self) -> Iterator[Batch]:
        return self._batches()
