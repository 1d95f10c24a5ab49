"""One decoder's share of a batch, decoded and written in groups that fit a workspace."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from gdsio._util.columns import Ints, Mask, Spans
from gdsio._util.threads import waiting
from gdsio.cuda.stream import Queued, Stream
from gdsio.errors import GpuMemoryError
from gdsio.pipeline.gpu.lanes import Lanes
from gdsio.pipeline.gpu.outputs import Output
from gdsio.pipeline.gpu.routing import Route
from gdsio.pipeline.stats import Meter, Stats
from gdsio.transform.geometry import areas
from gdsio.transform.gpu import upright_views


@dataclass(frozen=True)
class Work:
    """Rows to write. Those not `done` are past the limits, or too large for this GPU until resized."""

    places: Ints  # among the rows, of those within the limits
    weights: Ints  # the memory that each of those takes
    done: Mask

    @classmethod
    def plan(cls, rows: Ints, sizes: Ints, decoding_bytes: Ints, output: Output) -> Self:
        places = weights = np.flatnonzero(output.plan(rows, sizes)) if len(rows) else rows
        if len(places):
            writing_bytes = 3 * areas(sizes)[places] + output.working_bytes(rows[places])
            weights = np.maximum(writing_bytes, decoding_bytes[places])
        return cls(places, weights, np.zeros(len(rows), bool))

    @property
    def nbytes(self) -> int:
        return int(self.weights.sum())

    def do(self, lanes: Lanes, write: Callable[[Ints], None]) -> None:
        def attempt(group: slice) -> None:
            try:
                write(self.places[group])
                self.done[self.places[group]] = True
            except GpuMemoryError:
                if group.stop - group.start > 1:
                    raise

        if len(self.places):
            lanes.in_groups(self.weights, attempt)


class RouteRun:
    """Call `start` if it `is_async`, and otherwise `decode`. Then call `finish`."""

    def __init__(
        self, meter: Meter, lanes: Lanes, files: Spans, as_read: Spans, route: Route, output: Output
    ) -> None:
        self._meter, self._lanes, self._route, self._output = meter, lanes, route, output
        self._files, self._as_read = files, as_read
        self.is_async = route.decoder.is_async and output.is_async
        self.work = Work.plan(route.rows, route.sizes, route.decoder.working_bytes(route.headers), output)
        self._verdicts: list[tuple[Ints, Mask | NDArray[np.int32]]] = []

    def decode(self, stream: Stream) -> None:
        route = self._route

        def write(places: Ints) -> None:
            rows, headers = route.rows[places], route.headers.take(places)
            with self._meter.stage("decode"):
                images, valid = route.decoder.decode(stream, self._files[rows], self._as_read[rows], headers)
            if valid.any():
                views = upright_views(images[valid], route.orientations[places][valid])
                self._output.write(stream, rows[valid], views)
            self._verdicts.append((places, valid))

        self.work.do(self._lanes, write)

    def start(self) -> Callable[[], None]:
        """Queue the work, and return the wait for it. An invalid file's row holds junk until it is redone."""
        route, ends = self._route, dict[str, Queued]()

        def queue(places: Ints) -> None:
            rows, headers = route.rows[places], route.headers.take(places)
            with self._meter.stage("decode"):
                images, valid = route.decoder.start(stream, self._files[rows], headers)
                ends["decode"] = stream.mark()
            with self._meter.stage("transform"):
                self._output.queue(stream, rows, upright_views(images, route.orientations[places]))
            self._verdicts.append((places, valid))

        def wait() -> None:
            with waiting():
                for stage, queued in ends.items():
                    with self._meter.stage(stage):
                        queued.wait()

        with self._lanes.acquire_briefly(self.work.nbytes) as stream:
            self.work.do(self._lanes, queue)
            ends["transform"] = stream.detach()
        return wait

    def finish(self) -> tuple[Ints, Ints]:
        """The rows that the decoder found invalid, and the others that were not written."""
        route, done, invalid = self._route, self.work.done, np.zeros_like(self.work.done)
        for places, valid in self._verdicts:
            invalid[places] = valid == 0
        self._meter.add(Stats(decoded_by=Counter({route.decoder.name: int((done & ~invalid).sum())})))
        return route.rows[invalid], route.rows[~done]
