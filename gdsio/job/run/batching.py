"""The order in which a run reads its units' samples, and the size of its batches."""

from collections.abc import Iterable, Iterator

import numpy as np

from gdsio._util.columns import Ints, Records, records
from gdsio.catalog import Samples
from gdsio.catalog.spool import PageEvictor
from gdsio.job.plan.units import Plan
from gdsio.options import Encoding
from gdsio.pipeline import Engine
from gdsio.pipeline.batches import ReadRequest
from gdsio.pipeline.catalog_reader import BatchLimits, CatalogReader, Selection, read_sizes

_OUTPUT_WEIGHT, _JPEG_BYTES_PER_PIXEL, _PNG_GROWTH = 3, 0.45, 8


def unit_batches(
    plan: Plan, units: Iterable[int], reader: CatalogReader, engine: Engine, encoding: Encoding
) -> Iterator[tuple[Selection, ReadRequest]]:
    """Batches may span units, so that they are full. `order["unit"]` gives each sample's unit."""

    def weigh(_: Records, samples: Samples) -> Ints:
        """A sample's input bytes or, if larger, a multiple of its likely output, since writes queue up."""
        box, is_png = engine.recipe.pixels.resize, encoding.format == "png"
        if box:
            output = np.full(len(samples), box[0] * box[1] * (3 if is_png else _JPEG_BYTES_PER_PIXEL))
        else:
            output = samples.members["size"][samples.images] * (_PNG_GROWTH if is_png else 1)
        return np.asarray(np.maximum(read_sizes(samples), _OUTPUT_WEIGHT * output), np.int64)

    scale = engine.convert_scale
    most = 1 if engine.recipe.frames else scale * engine.batch_images  # one video can give many frames
    catalog, limits = plan.catalog, BatchLimits(scale * engine.batch_bytes, most, weigh=weigh)
    # A shuffled job comes back to every page of its plan, so it keeps them in memory.
    to_release = [*catalog.samples.columns, catalog.inline] if plan.shuffle is None else []
    evictor = PageEvictor(len(catalog.samples), to_release)
    if reader.staged:  # otherwise `units` are taken only as they are needed
        reader.schedule(_order(plan, units := list(units)))
    for batch in reader.batches(_order(plan, units), limits):
        evictor.passed(len(batch))
        yield batch, reader.request(batch.samples)


def _order(plan: Plan, units: Iterable[int]) -> Iterator[Records]:
    for unit in units:
        for numbers in plan.windows(unit):
            yield records(sample=numbers, unit=np.full(len(numbers), unit))
