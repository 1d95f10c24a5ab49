"""`Loader`: what `DataLoader(ImageFolder(...))` gives a training loop, made on the GPU."""

import dataclasses
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from torch.utils.data import DataLoader, Dataset

from gdsio._util.columns import Array, Ints
from gdsio._util.text import short_repr
from gdsio.errors import UsageError
from gdsio.loading.batch import Batch
from gdsio.loading.lazy_batch import LazyBatch, plain, replaced
from gdsio.loading.reader import Epochs
from gdsio.loading.sampler import RankInfo
from gdsio.loading.sampling import Sampling
from gdsio.loading.settings import ImageSettings
from gdsio.options import Sources, check, switch
from gdsio.torch._ranks import current_rank
from gdsio.torch._tensors import TensorFormat, as_tensor


@dataclass(frozen=True)
class _Dataset:
    """`loader.dataset`: ImageFolder's attributes. With `indices`, its length and `targets` are a Subset's."""

    classes: list[str]
    samples: int
    _sampling: Sampling = dataclasses.field(repr=False, compare=False)

    def __len__(self) -> int:
        return self.samples

    @property
    def class_to_idx(self) -> dict[str, int]:
        return {name: label for label, name in enumerate(self.classes)}

    @property
    def targets(self) -> Ints:
        return self._sampling.subset_targets


@dataclass(frozen=True)
class _Sampler:
    """`loader.sampler`: forwards everything to the loader, except that its length counts samples."""

    loader: "Loader"

    def __len__(self) -> int:
        return self.loader._epoch_from(0).samples

    def __iter__(self) -> Iterator[Any]:
        return iter(self.loader)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):  # pickle and copy ask for these before there is a loader
            raise AttributeError(name)
        return getattr(self.loader, name)


class Loader(Epochs[Any]):
    """Iterates over `(images, labels)`: float32 NCHW from 0 to 1 and int64, both on the decoding device.

    Under torch.distributed it finds its rank, world size and GPU, and pads the last batch.

    Args:
        sources: Folders, tars or any other sources of `Reader`, in place of a Dataset.
        batch_size: The samples in each batch of this rank.
        transform: A torchvision or timm transform, or a list with one for each view. It is translated into
            image options, and never called.
        channels_last: Give NCHW tensors in `torch.channels_last` memory format.
        collate_fn: Takes one `Batch`, whose images and labels are tensors, and returns what the loop gets.
        drop_last: True is the same as `last_batch="drop"`.
        num_workers: Accepted and ignored, as are `pin_memory`, `persistent_workers` and `prefetch_factor`.
        options: Those of `Reader`. Here `fit` defaults to "crop", and `dtype` can be `torch.bfloat16`.
    """

    _places_labels = True
    _own_options = ("transform", "channels_last", "collate_fn", "drop_last")
    batch_sampler = None  # Lightning reads it from whatever has a `sampler`

    def __init__(
        self,
        sources: Sources,
        batch_size: int = 256,
        *,
        transform: Any = None,
        channels_last: bool = False,
        collate_fn: Callable[[Batch], Any] | None = None,
        drop_last: bool | None = None,
        num_workers: int | None = None,
        pin_memory: bool | None = None,
        persistent_workers: bool | None = None,
        prefetch_factor: int | None = None,
        **options: Any,
    ) -> None:
        if isinstance(sources, Dataset | DataLoader):
            raise UsageError(
                "Loader reads files itself, so give it a folder or shards in place of this "
                f"{type(sources).__name__}. To keep a Dataset, have it return encoded bytes, and wrap its "
                "DataLoader in gdsio.torch.decoded"
            )
        if collate_fn is not None and not callable(collate_fn):
            raise UsageError(
                f"collate_fn must be a function that takes a Batch, not {short_repr(collate_fn)}"
            )
        if drop_last is not None:
            options["last_batch"] = _last_batch(drop_last, options.get("last_batch"))
        if transform is not None and options.get("decode") is False:
            raise UsageError("transform cannot go with decode=False")
        self._tensors, self._collate = TensorFormat.of(options, channels_last, transform), collate_fn
        self._last: Batch | None = None
        super().__init__(sources, batch_size, **options)

    def _settings_of(self, options: Mapping[str, Any]) -> ImageSettings:
        return self._tensors.settings

    def _rank_info(self) -> RankInfo:
        return current_rank(**self._rank_options)

    def _knows_world_size(self) -> bool:
        """A state may be loaded before torch.distributed is set up."""
        return "world_size" in self._rank_options or self._rank_info().world_size > 1

    def _item(self, batch: Batch, labels: Array) -> Any:
        masks, pairs = (self._tensors.aligned(vars(batch)[kind]) for kind in ("masks", "pairs"))
        self._last = replaced(batch, images=[], masks=masks, pairs=pairs)
        undecoded = self._batch_settings.memory
        images = list(map(as_tensor, batch.images)) if undecoded else self._tensors.images(batch.images)
        if self._collate is None:
            return images, as_tensor(labels)
        self._last = plain(self._last)  # so that the two share their keys and fields
        try:
            return self._collate(replaced(self._last, images=images, labels=as_tensor(labels)))
        except TypeError as error:  # likely a collate_fn that was written for a DataLoader
            error.add_note("gdsio's collate_fn gets one Batch (.images, .labels), not a list of samples")
            raise

    @property
    def last(self) -> Batch | None:
        """The latest batch, without its images."""
        if isinstance(self._last, LazyBatch):
            self._last = plain(self._last)
        return self._last

    @last.setter
    def last(self, batch: Batch | None) -> None:
        self._last = batch

    @property
    def sampler(self) -> _Sampler:
        """For `sampler.set_epoch(epoch)`, and `len(sampler)`: the samples that this rank gets in an epoch."""
        return _Sampler(self)

    @property
    def dataset(self) -> _Dataset:
        """For `len(loader.dataset)` and ImageFolder's `classes`, `class_to_idx` and `targets`."""
        return _Dataset(self.classes, self._sampling.subset_size, self._sampling)


def _last_batch(drop_last: bool, last_batch: str | None) -> str | None:
    drop_last = check("drop_last", switch, drop_last)
    if last_batch is None:
        return "drop" if drop_last else None
    if drop_last != (str(last_batch).strip().lower() == "drop"):
        raise UsageError(f"drop_last={drop_last} contradicts last_batch={last_batch!r}; give only one")
    return last_batch
