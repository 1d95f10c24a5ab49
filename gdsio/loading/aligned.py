"""The `masks` and `pairs` of batches that were loaded together."""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from gdsio._util.columns import Ints, bounds_of
from gdsio._util.threads import waiting
from gdsio.loading.geometry import BatchGeometry
from gdsio.options import ArrayFormat
from gdsio.options.aligned import Name
from gdsio.pipeline import Engine
from gdsio.pipeline.aligned import AlignTask, align
from gdsio.pipeline.batches import Reasons
from gdsio.transform.geometry import View
from gdsio.transform.values import level_table, shape_of

ByName = dict[Name, Any]


def load_aligned(
    engine: Engine,
    form: ArrayFormat,
    files: Sequence[list[bytes | None]],
    geometry: BatchGeometry,
    counts: Sequence[int],
    rejected: Collection[int],
    buckets: Ints | None = None,
) -> tuple[list[tuple[ByName, ByName]], Reasons]:
    """The masks and the pairs of each batch of `counts` rows, shaped like its images, and the new rejects."""
    recipe, bounds = engine.recipe, bounds_of(np.array(counts)).tolist()
    ready = engine.load_masks(files, geometry.records, geometry.seeds, counts, rejected)
    skipped = {*rejected, *(row for batch in ready for row in range(bounds[batch], bounds[batch + 1]))}
    done = align(engine, AlignTask(recipe, form), files, geometry.records, geometry.seeds, skipped)
    views = recipe.outputs(form)
    sizes = [view.recipe.stack_sizes(counts, buckets) if view.recipe.is_stacked else None for view in views]
    batches: list[tuple[ByName, ByName]] = [({}, {}) for _ in counts]
    for batch, (masks, pairs) in enumerate(batches):
        if batch in ready:
            by_field = ready[batch]
        else:
            rows = [done.outputs.pop(row, None) for row in range(*bounds[batch : batch + 2])]
            by_field = [
                [
                    _joined(
                        engine, name, view, own and own[batch], [row and row[field][number] for row in rows]
                    )
                    for number, (view, own) in enumerate(zip(views, sizes, strict=True))
                ]
                for field, name in enumerate(recipe.aligned.fields)
            ]
        for name, by_view in zip(recipe.aligned.fields, by_field, strict=True):
            (masks if recipe.aligned.is_mask(name) else pairs)[name] = by_view if recipe.views else by_view[0]
    return batches, done.reasons


def _joined(engine: Engine, name: Name, view: View, size: Any, arrays: list[Any]) -> Any:
    """A stack if there is a `size`, and otherwise a list. A rejected row has None until it is taken out."""
    aligned = engine.recipe.aligned
    dtypes = {array.dtype for array in arrays if array is not None}
    dtype = np.result_type(np.uint8, *dtypes) if aligned.is_mask(name) else level_table(view.form).dtype
    if not size:
        return [None if own is None else engine.from_host(np.array(own, dtype)) for own in arrays]
    width, height = (side * aligned.scale(name) for side in size)
    shape = (height, width) if aligned.is_mask(name) else shape_of(width, height, view.form)
    with waiting():
        blank = np.zeros(shape, dtype)
        stack = np.stack([blank if own is None else own for own in arrays], dtype=dtype)
    return engine.from_host(stack)
