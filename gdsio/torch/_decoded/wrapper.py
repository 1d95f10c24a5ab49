"""`decoded` and the iterable that it returns, which puts tensors into a loader's batches."""

import contextlib
import copy
import dataclasses
import functools
import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from torch.utils.data import default_collate

from gdsio._util.columns import Mask
from gdsio._util.threads import Closing
from gdsio.errors import BadInputError, Reject, UsageError, make_reject
from gdsio.loading.decoder import Engines
from gdsio.loading.geometry import BatchGeometry, HasGeometry
from gdsio.loading.lifetime import while_usable
from gdsio.loading.prefetch import run_shape
from gdsio.loading.rejects import RejectList
from gdsio.loading.settings import IMAGE_OPTIONS
from gdsio.options import check, optional, refuse_unknown, switch, whole_number
from gdsio.torch._decoded import fields
from gdsio.torch._decoded.decoding import DecodedBatch, GroupDecoder, encoded_batches, grouped
from gdsio.torch._decoded.packing import with_packing
from gdsio.torch._decoded.shared_blocks import SharedBlocks
from gdsio.torch._ranks import current_rank
from gdsio.torch._tensors import TensorFormat

# Not `state_dict`: the loader is ahead of the caller, so resuming from its state would skip samples.
_FORWARDED_ATTRIBUTES = ("dataset", "sampler", "batch_sampler", "batch_size")


@dataclass(frozen=True)
class _Last(HasGeometry):
    """`Decoded.last`: the latest batch's padded slots and geometry. With several fields, the first one's."""

    padded: Mask
    _geometry: BatchGeometry = dataclasses.field(repr=False)


def decoded(
    loader: Iterable[Any],
    field: str | int | list[str] | list[int] = "image",
    *,
    transform: Any = None,
    pad: bool = False,
    prefetch: int | None = None,
    on_error: str = "skip",
    channels_last: bool = False,
    **options: Any,
) -> "Decoded":
    """Wrap a loader that yields encoded images, so that its batches hold decoded tensors instead.

    The result can be iterated as often as `loader` can.

    Args:
        loader: A DataLoader, or any other iterable of batches.
        field: Where a batch has its images: a dict's key or a tuple's position, or a list of them.
        transform: A torchvision or timm transform, or a list with one for each view, as in `Loader`.
        pad: Fill a bad image's slot with a good one and mark it in `last.padded`, instead of removing
            its row from every field.
        prefetch: The most batches to decode ahead.
        on_error: "skip" lists bad images in `rejects`, and "stop" raises `BadInputError`.
        channels_last: Give NCHW tensors in `torch.channels_last` memory format.
        options: The image options of `Loader`.
    """
    refuse_unknown(options, [*IMAGE_OPTIONS, "field", *(decoded.__kwdefaults__ or ())])
    names: list[fields.Field] = list(field) if isinstance(field, list) else [field]
    if not names or len(set(names)) < len(names):
        raise UsageError(f"field must name one or more different fields, not {field!r}")
    tensors = TensorFormat.of(options, channels_last, transform)
    if both := set(names) & set(tensors.settings.recipe.aligned.fields):
        raise UsageError(f"{both.pop()!r} is in masks or pairs, so leave it out of field")
    prefetch = check("prefetch", optional(whole_number(0)), prefetch)
    return Decoded(loader, names, tensors, check("pad", switch, pad), prefetch, on_error)


class Decoded(Closing):
    """Iterates over the wrapped loader's batches, decoding ahead of the caller."""

    def __init__(
        self,
        loader: Iterable[Any],
        names: list[fields.Field],
        tensors: TensorFormat,
        pad: bool,
        prefetch: int | None,
        on_error: str,
    ) -> None:
        self._names, self._tensors, self._pad, self._prefetch = names, tensors, pad, prefetch
        self._transposed = getattr(loader, "collate_fn", None) is default_collate
        self._blocks = SharedBlocks()
        self._original, self._loader = loader, with_packing(loader, names, self._blocks)
        self._engines, self._rejects = Engines(tensors.settings), RejectList(on_error)
        self._epoch = 0
        self.last: _Last | None = None

    def __len__(self) -> int:
        return len(self._loader)

    def __getattr__(self, name: str) -> Any:
        if name not in _FORWARDED_ATTRIBUTES:
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")
        return getattr(self._original, name)

    @property
    def rejects(self) -> list[Reject]:
        """The bad images that this process has met so far."""
        return self._rejects.tolist()

    def set_epoch(self, epoch: int) -> None:
        """Seed the next iteration's augmentation with this epoch. By default, iterations count from 0."""
        self._epoch = check("epoch", whole_number(0, 2**63), epoch)

    def close(self) -> None:
        """Free threads, processes and memory. Batches already taken stay valid."""
        self._engines.close()
        self._blocks.forget_ended_workers()

    def __iter__(self) -> Iterator[Any]:
        self._blocks.listen()
        yield from self._decoded_epoch()
        self._blocks.forget_ended_workers()

    def _decoded_epoch(self) -> Iterator[Any]:
        settings, rank_info, epoch = self._tensors.settings, current_rank(), self._epoch
        self._epoch += 1
        # The loader starts first, so that its workers fork before our threads exist.
        batches = encoded_batches(iter(self._loader), self._names, settings.recipe.aligned)
        if (first := next(batches, None)) is None:
            return
        with self._engines.lend(rank_info) as engine:
            size, ahead = run_shape(engine, settings.form, len(first.sizes), self._prefetch)
            groups = grouped(itertools.chain([first], batches), size, engine.batch_bytes)
            del first
            decode = GroupDecoder(engine, settings.form, epoch, rank_info.rank, self._pad)
            results = while_usable(engine, engine.map(decode, groups, ahead, frugal=self._prefetch is None))
            # Popped, so that a batch's memory is freed as soon as the caller drops it.
            finished = (self._finish(epoch, group.pop(0)) for group in results for _ in range(len(group)))
            # Ranks must take equal numbers of steps, so there a batch with no good image cannot be left out.
            kept = _fill_empty_batches(finished) if self._pad or rank_info.world_size > 1 else finished
            for batch, last in filter(None, kept):
                self.last = last
                yield batch

    def _finish(self, epoch: int, loaded: DecodedBatch) -> tuple[Any, _Last] | None:
        """Record the rejects, and return the caller's batch with its `last`, or None if no image is good."""
        item, rows = loaded.encoded, loaded.rows
        for field, reasons, unread in zip(self._names, loaded.reasons, item.unread, strict=True):
            for row, reason in (reasons | unread).items():
                name = fields.key_of(item.batch, row) or f"image {item.first + row} of epoch {epoch}"
                member = str(field) if len(self._names) > 1 else None
                self._rejects.add((name, member), make_reject(name, member, reason))
        if not len(rows):
            return None
        padded = rows != np.arange(len(rows)) if self._pad else np.zeros(len(rows), bool)
        return self._with_tensors(loaded), _Last(padded, loaded.geometry)

    def _with_tensors(self, loaded: DecodedBatch) -> Any:
        batch, rows = loaded.encoded.batch, loaded.rows
        names = [*self._names, *loaded.aligned]
        tensors = [*map(self._tensors.images, loaded.images), *self._tensors.aligned(loaded.aligned).values()]
        if fields.is_list_of_samples(batch):
            return [
                fields.replace_fields(batch[row], dict(zip(names, images, strict=True)))
                for row, *images in zip(rows, *map(self._tensors.by_sample, tensors), strict=True)
            ]
        if fields.is_list_of_images(batch):
            return tensors[0]
        values = dict(zip(fields.find_all(batch, names), tensors, strict=True))
        # Under another collate_fn, a field may be as long as the batch by chance, as rows of boxes can be.
        if not any(loaded.reasons) or (self._pad and not self._transposed):
            return fields.replace_fields(batch, values)
        count = loaded.encoded.count
        select = functools.partial(fields.select_rows, rows=rows, count=count, transposed=self._transposed)
        return fields.replace_fields(batch, values, select)


def _fill_empty_batches(batches: Iterator[tuple[Any, _Last] | None]) -> Iterator[tuple[Any, _Last] | None]:
    """Replace each None with a repeat of the next good batch, or of the last if none follows."""
    missing, good = 0, None
    for result in batches:
        if result is None:
            missing += 1
            continue
        good = result
        yield from itertools.starmap(_as_padding, itertools.repeat(good, missing))
        yield good
        missing = 0
    if good is None:
        raise BadInputError("not one image of this rank could be read; see the loader's rejects")
    yield from itertools.starmap(_as_padding, itertools.repeat(good, missing))


def _as_padding(batch: Any, last: _Last) -> tuple[Any, _Last]:
    """A copy with every slot marked. Without the copy, a loop that edits in place would do so twice."""
    with contextlib.suppress(TypeError):  # a field such as a memoryview cannot be copied
        batch = copy.deepcopy(batch)
    return batch, dataclasses.replace(last, padded=np.ones_like(last.padded))
