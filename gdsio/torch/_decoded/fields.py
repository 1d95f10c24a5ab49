"""Finding, replacing and filtering fields in whatever shape of batch a loader gives."""

import copy
import dataclasses
import numbers
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from gdsio._util.columns import Ints
from gdsio.errors import UsageError
from gdsio.loading.encoded import as_bytes, is_image, uncollated
from gdsio.pipeline.batches import Reasons

Field = str | int
_SHORTEST_IMAGE = 16  # bytes


@dataclass(frozen=True)
class Packed:
    """A field of encoded images that a worker has concatenated into one array; see packing.py."""

    data: Any
    sizes: Ints
    unread: Reasons


def images_as_tuple(batch: Any, fields: list[Field]) -> Any:
    """A batch of only Hugging Face's image dicts becomes a tuple, since a list of dicts means samples.

    A caller who names the field "bytes" does mean samples, so that batch is left as it is.
    """
    if "bytes" not in fields and is_list_of_samples(items := uncollated(batch)) and is_list_of_images(items):
        return tuple(items)
    return batch


def is_list_of_samples(batch: Any) -> bool:
    """Whether `batch` was not collated, and is a list of one dict per sample."""
    return isinstance(batch, list) and bool(batch) and all(isinstance(item, Mapping) for item in batch)


def is_list_of_images(batch: Any) -> bool:
    """Whether `batch` is just a list of encoded images."""
    return isinstance(batch, list | tuple) and all(map(is_image, batch))


def _holds_images(value: Any) -> bool:
    if isinstance(value, Packed):
        return True
    value = uncollated(value)
    return isinstance(value, list | tuple | np.ndarray) and len(value) > 0 and is_image(value[0])


def _is_sample(item: tuple[Any, ...]) -> bool:
    """Whether a tuple holds a JPEG or PNG, and also something that is far too short to be an image."""
    views = [as_bytes(part.get("bytes") if isinstance(part, Mapping) else part) for part in item]
    has_image = any(view is not None and bytes(view[:2]) in (b"\xff\xd8", b"\x89P") for view in views)
    return has_image and any(view is None or len(view) < _SHORTEST_IMAGE for view in views)


def _find(batch: Any, field: Field) -> Field:
    """A field's key or position in a collated batch. In a tuple, a name means the first list of images."""
    if isinstance(batch, Mapping):
        if field not in batch:
            raise UsageError(f"the batch has no field {field!r}; it has {', '.join(map(repr, batch))}")
        return field
    if not isinstance(batch, list | tuple):
        raise UsageError(f"a batch must be a dict, a tuple or a list, not a {type(batch).__name__}")
    if isinstance(batch, list) and all(isinstance(item, tuple) and _is_sample(item) for item in batch):
        raise UsageError(
            "the batch is a list of (image, ...) samples; collate it, or make each sample a dict"
        )
    if isinstance(field, int):
        if not -len(batch) <= field < len(batch):
            raise UsageError(f"the batch has no field {field}; it has {len(batch)} fields")
        return field % len(batch)
    if field in getattr(batch, "_fields", ()):
        return int(batch._fields.index(field))  # type: ignore[union-attr]
    for position, value in enumerate(batch):
        if _holds_images(value):
            return position
    if _is_sample(tuple(batch)):
        raise UsageError("the loader yields single samples, not batches; give a DataLoader with a batch_size")
    raise UsageError("no field of the batch holds encoded images; the workers must yield bytes, not pixels")


def find_all(batch: Any, fields: list[Field]) -> list[Field]:
    positions = [_find(batch, field) for field in fields]
    if len(set(positions)) < len(positions):
        raise UsageError(f"{fields} do not name different fields of the batch; in a tuple, give positions")
    return positions


def image_columns(batch: Any, fields: list[Field]) -> list[Any]:
    """The encoded images of each field."""
    if is_list_of_samples(batch):
        return [[sample[_find(sample, field)] for sample in batch] for field in fields]
    if not is_list_of_images(batch):
        return [batch[position] for position in find_all(batch, fields)]
    if len(fields) > 1 and batch:
        raise UsageError(f"the batch is one list of images, so it has no fields {fields}")
    return [batch]


def columns(batch: Any, fields: list[Field]) -> list[Any]:
    """The values of each mask's or pair's field. A sample that lacks one gives None."""
    if is_list_of_samples(batch):
        return [[sample.get(field) for sample in batch] for field in fields]
    is_unnamed = isinstance(batch, list | tuple) and not hasattr(batch, "_fields")
    if (
        fields
        and is_unnamed
        and (is_list_of_images(batch) or not all(isinstance(own, int) for own in fields))
    ):
        raise UsageError(f"the batch has no fields {fields}; in a tuple, give masks and pairs by position")
    return [batch[position] for position in find_all(batch, fields)]


def key_of(batch: Any, row: int) -> str | None:
    """webdataset's name for a sample, if the batch has it."""
    if is_list_of_samples(batch):
        return str(batch[row].get("__key__", ""))
    keys = batch.get("__key__") if isinstance(batch, Mapping) else None
    return str(keys[row]) if isinstance(keys, list | tuple) else None


def _same_type(original: Any, values: list[Any]) -> Any:
    """A dict, list, tuple or named tuple like `original`, holding `values`."""
    if isinstance(original, Mapping):
        rebuilt = copy.copy(original) if isinstance(original, dict) else {}
        rebuilt.update(zip(original, values, strict=True))
        return rebuilt
    return original._make(values) if hasattr(original, "_make") else type(original)(values)


def replace_fields(
    batch: Any, values: Mapping[Field, Any], others: Callable[[Any], Any] = lambda value: value
) -> Any:
    """A batch of the same type with `values` at their positions, and `others` applied to the rest."""
    items = batch.items() if isinstance(batch, Mapping) else enumerate(batch)
    return _same_type(batch, [values[name] if name in values else others(old) for name, old in items])


def select_rows(value: Any, rows: Ints, count: int, *, transposed: bool) -> Any:
    """A field of `count` samples, cut down to `rows`.

    `transposed` says that torch's default collation made it. That turns each sample's `[x, y]` into
    `[all x, all y]`, a list that may be `count` long by chance, and whose items must be cut instead.
    """
    if isinstance(value, torch.Tensor | np.ndarray):
        return value[rows] if value.ndim and len(value) == count else value
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        names = [field.name for field in dataclasses.fields(value) if field.init]
        cut = {name: select_rows(getattr(value, name), rows, count, transposed=transposed) for name in names}
        return dataclasses.replace(value, **cut)
    if value is None or isinstance(value, str | bytes | numbers.Number):
        return value
    if not isinstance(value, Mapping | list | tuple):
        kind = type(value).__name__
        raise UsageError(f"a bad image's row cannot be taken out of a {kind}; use tensors, lists or dicts")
    parts = list(value.values() if isinstance(value, Mapping) else value)
    is_columns = transposed and all(isinstance(part, torch.Tensor | Mapping | list | tuple) for part in parts)
    if isinstance(value, Mapping) or is_columns or len(parts) != count or hasattr(value, "_make"):
        return _same_type(value, [select_rows(part, rows, count, transposed=transposed) for part in parts])
    return _same_type(value, [parts[row] for row in rows.tolist()])
