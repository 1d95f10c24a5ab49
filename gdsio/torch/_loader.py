"""`Loader`: what `DataLoader(ImageFolder(...))` gives a training loop, made on the GPU."""

import contextlib
import dataclasses
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Self

import torch

from gdsio.loading.batch import Batch
from gdsio.loading.epochs import Seat
from gdsio.loading.reader import LAST_BATCH, Epochs, settings_of
from gdsio.options import Sources, check, optional, whole_number
from gdsio.torch._tensors import Tensors, as_tensor, current_seat


@dataclass(frozen=True)
class _Dataset:
    classes: Sequence[str]
    samples: int

    def __len__(self) -> int:
        return self.samples


class Loader(Epochs):
    """Iterates over `(images, labels)`: float32 NCHW from 0 to 1 and int64, both on the decoding device.

    It takes `Reader`'s options, with `fit="crop"` by default, and also `dtype=torch.bfloat16` and
    `channels_last`. Under torch.distributed it finds its rank, world size and GPU, and pads the last batch.
    `last` describes the latest batch: its keys, fields and padding.
    """

    def __init__(
        self,
        sources: Sources,
        batch_size: int = 256,
        *,
        shuffle: bool = False,
        rank: int | None = None,
        world_size: int | None = None,
        last_batch: str | None = None,
        prefetch: int | None = None,
        decode: bool = True,
        memory: str = "host",
        labels: str = "auto",
        on_error: str = "skip",
        channels_last: bool = False,
        **options: Any,
    ) -> None:
        self._wishes = (
            check("rank", optional(whole_number(0)), rank),
            check("world_size", optional(whole_number(1)), world_size),
            check("last_batch", optional(LAST_BATCH), last_batch),
        )
        self._tensors = Tensors.of(settings_of(options, torch=True), channels_last)
        self.last: Batch | None = None
        super().__init__(
            sources,
            self._tensors.settings,
            batch_size=batch_size,
            shuffle=shuffle,
            prefetch=prefetch,
            decode=decode,
            memory=memory,
            labels=labels,
            on_error=on_error,
        )

    def _seat(self) -> Seat:
        return current_seat(*self._wishes)

    def __iter__(self) -> Iterator[tuple[Any, Any]]:
        with contextlib.closing(self._batches()) as batches:
            yield from map(self._pair, batches)

    def _pair(self, batch: Batch) -> tuple[Any, Any]:
        self.last = dataclasses.replace(batch, images=[])
        images = (
            list(map(as_tensor, batch.images))
            if self._delivery.memory
            else self._tensors.pictures(batch.images)
        )
        labels, device = torch.from_numpy(batch.labels), images[0].device
        # From pageable memory, the copy would wait for the training step that is still queued.
        return images, labels.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else labels

    @property
    def sampler(self) -> Self:
        """For `loader.sampler.set_epoch(epoch)`, which distributed scripts and Lightning call."""
        return self

    @property
    def dataset(self) -> _Dataset:
        """For `len(loader.dataset)` and `loader.dataset.classes`."""
        return _Dataset(self.classes, self.num_samples)
