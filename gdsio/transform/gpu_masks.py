"""The geometry of 8-bit masks on a GPU: builds the table that nearest.cu works from."""

import numpy as np

from gdsio._util.columns import Ints, Records
from gdsio.cuda.images import GpuImages
from gdsio.cuda.kernels import Kernels
from gdsio.cuda.stream import Stream

_KERNELS = Kernels(__file__, "nearest.cu")
_JOB, _SPAN = _KERNELS.struct("Job"), _KERNELS.struct("Span")
(_THREADS,) = _KERNELS.constants("THREADS")


def transform(stream: Stream, masks: GpuImages, geometry: Records, targets: Ints, fill: int) -> None:
    """Queue the work that writes each mask's frame, tightly packed, at its address in `targets`."""
    jobs = np.empty(len(masks), _JOB)
    jobs["source"], jobs["pitch"] = masks.addresses, masks.pitches
    jobs["target"], jobs["flip"] = targets, geometry["flip"]
    for name in _SPAN.names or ():
        jobs["across"][name], jobs["down"][name] = geometry[name].T
    tiles = -(-int(geometry["frame"][:, 0].max()) // _THREADS)
    stream.launch(_KERNELS["take_nearest"], (len(jobs), tiles), _THREADS, jobs, fill)
