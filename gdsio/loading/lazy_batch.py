"""A batch whose `keys` and `fields` are made on first use, since most training loops read neither."""

import functools
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from gdsio._util.columns import Array, Ints, Spans
from gdsio.loading.batch import Batch

_ATTRIBUTES = ("images", "labels", "keys", "fields", "indices", "padded", "_geometry", "masks", "pairs")


@dataclass(frozen=True)
class Members:
    """Samples' keys and sidecars. Sidecar i belongs to row `owners[i]`, as the field `names[fields[i]]`."""

    keys: Spans
    owners: Ints  # ascending
    fields: Ints
    sidecars: list[Array]
    names: tuple[str, ...]

    def __getitem__(self, rows: slice) -> Self:
        own = slice(*np.searchsorted(self.owners, (rows.start, rows.stop)).tolist())
        owners = self.owners[own] - rows.start
        return type(self)(self.keys[rows], owners, self.fields[own], self.sidecars[own], self.names)


class LazyBatch(Batch):
    """Programs are only given its `plain` copy."""

    _members: Members

    def __init__(self, members: Members, **attributes: Any) -> None:
        vars(self).update(attributes, _members=members)

    def __len__(self) -> int:
        return len(self.indices)

    @functools.cached_property
    def keys(self) -> list[str]:
        return list(map(bytes.decode, self._members.keys.tolist()))

    @functools.cached_property
    def fields(self) -> list[dict[str, Any]]:
        members = self._members
        fields: list[dict[str, Any]] = [{} for _ in range(len(self))]
        rows = zip(members.owners.tolist(), members.fields.tolist(), members.sidecars, strict=True)
        for owner, field, data in rows:
            fields[owner][members.names[field]] = data
        return fields


def replaced(batch: Batch, **changes: Any) -> Batch:
    """As `dataclasses.replace`, but a lazy batch stays so."""
    new = object.__new__(type(batch))
    vars(new).update(vars(batch), **changes)
    return new


def plain(batch: Batch) -> Batch:
    return Batch(*(getattr(batch, name) for name in _ATTRIBUTES))
