"""Sends a batch's encoded images from a DataLoader worker to the main process through shared memory.

As separate `bytes` they would be pickled through a pipe, which the main process cannot empty fast enough.
"""

import contextlib
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader, IterableDataset

from gdsio._util.columns import Ints
from gdsio.loading.encoded import encoded_views
from gdsio.pipeline.batches import Reasons
from gdsio.torch._decoded import fields
from gdsio.torch._decoded.fields import Field, Packed
from gdsio.torch._decoded.shared_blocks import SharedBlocks

_SMALL_BYTES = 16 << 10


def with_packing(loader: Any, image_fields: list[Field], blocks: SharedBlocks) -> Any:
    """A copy of a plain DataLoader, whose workers pack the images. Any other loader is returned as it is."""
    if type(loader) is not DataLoader or not loader.num_workers:  # a subclass may keep state in itself
        return loader
    names = inspect.signature(DataLoader).parameters.keys() - {"shuffle"}  # the sampler does that
    if isinstance(loader.dataset, IterableDataset):
        names -= {"sampler", "batch_sampler"}
    elif loader.batch_sampler is not None:
        names -= {"sampler", "batch_size", "drop_last"}
    options = {name: getattr(loader, name) for name in names}
    return DataLoader(**options | {"collate_fn": _PackingCollate(loader.collate_fn, image_fields, blocks)})


def unpack(images: Any) -> tuple[list[memoryview], Ints, Reasons]:
    """A field's bytes in order, each image's size, and why any could not be read. It need not be packed."""
    if isinstance(images, Packed):
        return [memoryview(images.data)], images.sizes, images.unread
    views, unread = encoded_views(images)
    return views, np.fromiter(map(len, views), np.int64), unread


@dataclass(frozen=True)
class _PackingCollate:
    """Runs the loader's own `collate_fn`, and then packs each field of images."""

    collate: Callable[[Any], Any]
    image_fields: list[Field]
    blocks: SharedBlocks

    def __call__(self, samples: Any) -> Any:
        batch = fields.images_as_tuple(self.collate(samples), self.image_fields)
        if fields.is_list_of_samples(batch) or fields.is_list_of_images(batch):
            return batch
        positions = fields.find_all(batch, self.image_fields)
        packed = {position: self._pack(batch[position]) for position in positions}
        return fields.replace_fields(batch, packed, _by_value)

    def _pack(self, images: Any) -> Any:
        views, sizes, unread = unpack(images)
        try:
            return Packed(self.blocks.send(views), sizes, unread) if sizes.sum() else images
        except OSError:  # such as under `ulimit -f`
            return images


@dataclass(frozen=True)
class _ByValue:
    array: Any

    def __reduce__(self) -> tuple[Any, ...]:
        return torch.from_numpy, (self.array,)


def _by_value(value: Any) -> Any:
    """Small tensors, such as labels, go through the pipe: sharing one costs the main process more."""
    if type(value) is torch.Tensor and value.layout == torch.strided and value.nbytes <= _SMALL_BYTES:
        with contextlib.suppress(TypeError, RuntimeError):  # NumPy has no such array
            return _ByValue(value.numpy())
    return value
