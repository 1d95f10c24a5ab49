"""What becomes of one batch's decoded images on a GPU: encoded files, or arrays for a program."""

import abc
import functools
import itertools
from collections import Counter
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from gdsio._util.columns import Array, Ints, Mask, Records, Spans, bounds_of, round_up
from gdsio.codec.base import GpuEncoder
from gdsio.cuda.images import GpuImages, allocate
from gdsio.cuda.quota import QuotaError
from gdsio.cuda.spans import place, to_gpu
from gdsio.cuda.stream import Stream, address
from gdsio.options import ArrayFormat, Encoding
from gdsio.pipeline.batches import Converted, RawBatch
from gdsio.pipeline.engine import Engine
from gdsio.pipeline.gpu.lanes import Lanes
from gdsio.pipeline.gpu.view_group import ViewGroup, group_views
from gdsio.pipeline.stats import Stats
from gdsio.transform.augment.gpu import working_bytes
from gdsio.transform.geometry import Recipe, areas
from gdsio.transform.gpu import upright_views
from gdsio.transform.rng import Seeds
from gdsio.transform.values import level_table, shape_of

_RGB = ArrayFormat()
_ALIGNMENT = 256


class Output(abc.ABC):
    """Transforms a batch's decoded images into its result, and keeps each row's `geometry`.

    Rows come some at a time, in any order and on any lane: `plan` first, and then `write`.
    """

    is_async = False  # whether `queue` needs no wait, and a row that is written again replaces the first

    def __init__(
        self, engine: Engine, lanes: Lanes, seeds: Seeds, form: ArrayFormat, buckets: Ints | None = None
    ) -> None:
        self._engine, self._lanes, self._gpu, self._count = engine, lanes, lanes.gpu, len(seeds)
        self._groups = group_views(engine.recipe.outputs(form), seeds, buckets)

    @property
    def geometry(self) -> Records:
        if not self._engine.recipe.views:
            return self._groups[0].geometry[:, 0]
        geometry = self._engine.recipe.no_geometry(self._count)
        for group in self._groups:
            geometry[:, group.numbers] = group.geometry
        return geometry

    def plan(self, rows: Ints, sizes: Ints) -> Mask:
        """Draw the geometry for upright images of these sizes. Says which stay within the limits."""
        return functools.reduce(np.logical_and, [group.plan(rows, sizes) for group in self._groups])

    def working_bytes(self, rows: Ints) -> Ints:
        """The groups of views take turns, so the largest decides."""
        return functools.reduce(np.maximum, [self._bytes_by_row(group, rows) for group in self._groups])

    def write(self, stream: Stream, rows: Ints, views: Records) -> None:
        """If it runs out of memory, it is called again with fewer rows."""
        self.queue(stream, rows, views)

    def queue(self, stream: Stream, rows: Ints, views: Records) -> None:
        for group in self._groups:
            self._write(stream, group, rows, views.repeat(len(group.numbers)))

    def write_transformed(self, stream: Stream, results: list[tuple[Ints, Converted]]) -> None:
        """Write images that CPU workers have resized and augmented. Each result comes with its rows."""
        good = np.concatenate([result.files.sizes > 0 for _, result in results])
        rows, by_view = np.concatenate([rows for rows, _ in results])[good], [r.by_view() for _, r in results]
        for group in self._groups:
            pixels = np.empty((len(rows), len(group.numbers)), object)
            for column, number in enumerate(group.numbers):
                group.geometry[rows, column] = np.concatenate([views[number][1] for views in by_view])[good]
                images = (image for views in by_view for image in views[number][0].views())
                pixels[:, column] = np.fromiter(images, object)[good]
            self._upload(stream, group, rows, pixels)

    def _upload(self, stream: Stream, group: ViewGroup, rows: Ints, pixels: NDArray[np.object_]) -> None:
        sizes = group.geometry["output"][rows]

        def write_on(stream: Stream, part: slice) -> None:
            uploaded = to_gpu(stream, Spans.of(pixels[part].ravel().tolist()))
            images = GpuImages.within(uploaded, *sizes[part].reshape(-1, 2).T)
            self._write(stream, group, rows[part], upright_views(images, np.ones(len(images), int)), True)
            stream.synchronize()

        def write(part: slice) -> None:
            try:
                return write_on(stream, part)
            except QuotaError:
                if part.stop - part.start > 1:
                    raise
            # One image is too large for the lane's share of gpu_memory, so it uses that of the batches.
            stream.synchronize()
            with self._gpu.stream() as shared:
                write_on(shared, part)

        self._lanes.in_groups(
            3 * sizes.prod(axis=2).sum(axis=1) + self._bytes_by_row(group, rows, True), write
        )

    def _bytes_by_row(self, group: ViewGroup, rows: Ints, transformed: bool = False) -> Ints:
        nbytes = self._working_bytes(group.geometry_of(rows, transformed), group.view.recipe)
        return np.asarray(nbytes.reshape(-1, len(group.numbers)).sum(axis=1))

    def _working_bytes(self, geometry: Records, recipe: Recipe) -> Ints:
        return working_bytes(geometry, recipe)

    @abc.abstractmethod
    def _write(
        self, stream: Stream, group: ViewGroup, rows: Ints, sources: Records, transformed: bool = False
    ) -> None: ...


class Files(Output):
    def __init__(
        self, engine: Engine, lanes: Lanes, seeds: Seeds, encoder: GpuEncoder, encoding: Encoding
    ) -> None:
        super().__init__(engine, lanes, seeds, _RGB)
        self._encoder, self._encoding = encoder, encoding
        self._parts: list[tuple[Ints, Spans]] = []

    def _working_bytes(self, geometry: Records, recipe: Recipe) -> Ints:
        pixels: Ints = 3 * areas(geometry["frame"])
        encoding = self._encoder.working_bytes(geometry["frame"], self._encoding)
        return pixels + np.maximum(working_bytes(geometry, recipe), encoding)

    def _write(
        self, stream: Stream, group: ViewGroup, rows: Ints, sources: Records, transformed: bool = False
    ) -> None:
        geometry = group.geometry_of(rows, transformed)
        meter, sizes = self._engine.meter, geometry["frame"]
        with meter.stage("transform"):
            pixels = allocate(stream, 3 * areas(sizes))
            targets = address(pixels.buffer) + pixels.offsets
            group.write(stream, rows, sources, geometry, targets, transformed)
            stream.synchronize()
        with meter.stage("encode"):
            files = self._encoder.encode(stream, pixels, sizes, self._encoding)
            # The next group needs the stream's workspace.
            kept = self._gpu.buffer(files.buffer.nbytes)
            stream.copy(kept, files.buffer)
        self._parts.append((rows, Spans(kept, files.offsets, files.sizes)))
        meter.add(Stats(encoded_by=Counter({self._engine.choice.encoder: len(rows)})))

    def gathered(self) -> Spans:
        """Every row's file, in one GPU buffer."""
        sizes = np.zeros(self._count, np.int64)
        for rows, files in self._parts:
            sizes[rows] = files.sizes
        if len(self._parts) == 1:
            ((rows, files),), offsets = self._parts, np.zeros_like(sizes)
            offsets[rows] = files.offsets
            return Spans(files.buffer, offsets, sizes)
        bounds = bounds_of(round_up(sizes, _ALIGNMENT))
        with self._gpu.stream() as stream:
            buffer = self._gpu.buffer(bounds[-1])
            for rows, files in self._parts:
                place(stream, files, buffer, bounds[rows])
        return Spans(buffer, bounds[:-1], sizes)


class Arrays(Output):
    """The transform writes straight into what the caller gets."""

    is_async = True

    def __init__(
        self, engine: Engine, lanes: Lanes, batch: RawBatch, form: ArrayFormat, counts: Sequence[int]
    ) -> None:
        super().__init__(engine, lanes, batch.seeds, form, batch.buckets)
        self._images: list[list[Array]] = [[None] * len(batch) for _ in engine.recipe.outputs(form)]
        self.images: list[Array] = self._images if engine.recipe.views else self._images[0]
        self._slots: dict[ViewGroup, Ints] = {}  # the address of each row and view, where they are stacked
        for group in self._groups:
            if (recipe := group.view.recipe).is_stacked:
                sizes = recipe.stack_sizes(counts, batch.buckets)
                self._slots[group] = self._allocate_stacks(group, sizes, counts)

    def write(self, stream: Stream, rows: Ints, views: Records) -> None:
        with self._engine.meter.stage("transform"):
            self.queue(stream, rows, views)
            stream.synchronize()

    def _write(
        self, stream: Stream, group: ViewGroup, rows: Ints, sources: Records, transformed: bool = False
    ) -> None:
        geometry, slots = group.geometry_of(rows, transformed), self._slots.get(group)
        targets = self._allocate(group, rows, geometry["output"]) if slots is None else slots[rows].ravel()
        group.write(stream, rows, sources, geometry, targets, transformed)

    def _allocate_stacks(self, group: ViewGroup, sizes: list[tuple[int, int]], counts: Sequence[int]) -> Ints:
        """A batch's equal views share one allocation."""
        form, views = group.view.form, len(group.numbers)
        dtype, stacks, slots = level_table(form).dtype, [], []
        with self._gpu.stream():
            for (width, height), rows in zip(sizes, counts, strict=True):
                nbytes = 3 * width * height * dtype.itemsize
                buffer = self._gpu.buffer(views * rows * nbytes, for_caller=True)
                stacks.append(buffer.view(dtype).reshape(views, -1, *shape_of(width, height, form)))
                slots.append(address(buffer) + np.arange(0, buffer.nbytes, nbytes))
        for column, number in enumerate(group.numbers):
            self._images[number][:] = [stack[column] for stack in stacks]
        return np.concatenate([own.reshape(views, -1).T for own in slots])

    def _allocate(self, group: ViewGroup, rows: Ints, sizes: Ints) -> Ints:
        form = group.view.form
        dtype = level_table(form).dtype
        nbytes = 3 * areas(sizes) * dtype.itemsize
        bounds = bounds_of(round_up(nbytes, _ALIGNMENT))
        spans = Spans(self._gpu.buffer(bounds[-1], for_caller=True), bounds[:-1], nbytes)
        places = itertools.product(rows.tolist(), group.numbers)
        for (row, number), data, (width, height) in zip(places, spans.views(), sizes.tolist(), strict=True):
            self._images[number][row] = data.view(dtype).reshape(shape_of(width, height, form))
        return address(spans.buffer) + spans.offsets
