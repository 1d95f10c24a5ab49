"""Masks that the GPU decodes: PNGs of up to 8 bits that are resized, cropped and flipped, and no more."""

from collections.abc import Collection, Sequence

import numpy as np

from gdsio._util.columns import Array, Ints, Records, Spans, bounds_of
from gdsio.codec.resident.png import SampleDecoder
from gdsio.cuda.stream import address
from gdsio.errors import GpuMemoryError
from gdsio.options import ArrayFormat
from gdsio.pipeline.gpu.lanes import Lanes
from gdsio.transform import gpu_masks
from gdsio.transform.augment.ops import is_geometric
from gdsio.transform.geometry import Recipe, areas
from gdsio.transform.rng import Seeds, view_seeds

_DECODER = SampleDecoder()


def load_masks(
    lanes: Lanes,
    recipe: Recipe,
    files: Sequence[list[bytes | None]],
    geometry: Records,
    seeds: Seeds,
    counts: Sequence[int],
    rejected: Collection[int],
) -> dict[int, list[list[Array]]]:
    """The stacks by field and view, of each batch whose masks it takes all. The CPU judges the others."""
    rows, geometry = np.delete(np.arange(len(files)), list(rejected)), geometry.reshape(len(files), -1)
    if not len(rows) or not _is_possible(recipe, geometry[rows], seeds[rows]):
        return {}
    loader = _MaskLoader(lanes, recipe, geometry, counts, rows)
    columns = zip(*map(files.__getitem__, rows.tolist()), strict=True)
    by_field = [loader.load(Spans.of([data or b"" for data in column])) for column in columns]
    return {
        batch: [stacks[batch] for stacks in by_field] for batch in np.flatnonzero(loader.is_whole).tolist()
    }


def _is_possible(recipe: Recipe, geometry: Records, seeds: Seeds) -> bool:
    views = [view.recipe for view in recipe.outputs(ArrayFormat())]
    if recipe.aligned.pairs or not 0 <= recipe.aligned.mask_fill <= 0xFF:
        return False
    return all(
        view.is_stacked
        and not (view.augment.steps and is_geometric(view.augment.draw(own["frame"], drawn).ops).any())
        for view, own, drawn in zip(views, geometry.T, view_seeds(seeds, len(views)).T, strict=True)
    )


class _MaskLoader:
    """For the good `rows` of some batches. `is_whole` says which batches it has not yet had to give up."""

    def __init__(
        self, lanes: Lanes, recipe: Recipe, geometry: Records, counts: Sequence[int], rows: Ints
    ) -> None:
        self._lanes, self._fill, self._counts = lanes, recipe.aligned.mask_fill, counts
        self._geometry = geometry.take(rows, axis=0)
        self._batches = np.repeat(np.arange(len(counts)), counts)[rows]
        self._slots = rows - bounds_of(np.array(counts))[self._batches]
        self.is_whole = np.bincount(self._batches, minlength=len(counts)) > 0

    def load(self, files: Spans) -> dict[int, list[Array]]:
        """One field's stacks, by batch and view."""
        gpu = self._lanes.gpu
        with gpu.stream() as stream:
            files = gpu.upload(stream, files)
            headers = _DECODER.read_headers(stream, files)
            widths, heights = self._geometry["original"][:, 0].T
            fits = (headers["channels"] == 1) & (headers["width"] == widths) & (headers["height"] == heights)
            self._give_up(self._batches[~fits])
            stacks = {batch: self._allocate(batch) for batch in np.flatnonzero(self.is_whole).tolist()}
        if not len(places := np.flatnonzero(self.is_whole[self._batches])):
            return {}
        targets = self._targets(stacks)

        def write(group: slice) -> None:
            own = places[group]
            masks, valid = _DECODER.decode(stream, files[own], files[own], headers.take(own))
            for geometry, addresses in zip(self._geometry.T, targets.T, strict=True):
                gpu_masks.transform(stream, masks, geometry.take(own), addresses[own], self._fill)
            self._give_up(self._batches[own[~valid]])

        weights = _DECODER.working_bytes(headers)[places]
        with self._lanes.acquire(int(weights.sum())) as stream:
            try:
                self._lanes.in_groups(weights, write)
            except GpuMemoryError:
                self._give_up(self._batches)
        return stacks

    def _give_up(self, batches: Ints) -> None:
        self.is_whole[batches] = False

    def _allocate(self, batch: int) -> list[Array]:
        sizes, count = (
            self._geometry["frame"][self._batches.searchsorted(batch)].tolist(),
            self._counts[batch],
        )
        return [
            self._lanes.gpu.buffer(count * height * width, for_caller=True).reshape(count, height, width)
            for width, height in sizes
        ]

    def _targets(self, stacks: dict[int, list[Array]]) -> Ints:
        """The address of each row and view."""
        starts = np.zeros((len(self._counts), self._geometry.shape[1]), np.int64)
        for batch, own in stacks.items():
            starts[batch] = list(map(address, own))
        return np.asarray(starts[self._batches] + self._slots[:, None] * areas(self._geometry["frame"]))
