"""Finds damage in VP9, where NVDEC reports no error and repeats an earlier frame instead.

A video that really stands still is declined too, and so is only slower.
"""

import numpy as np

from gdsio.codec.video.nvdec.declined import REPEATS, Concealed
from gdsio.codec.video.nvdec.job import Job
from gdsio.cuda.kernels import Kernels
from gdsio.cuda.stream import Stream

_KERNELS = Kernels(__file__, "repeats.cu")
(_WARP,) = _KERNELS.constants("WARP")


class Repeats:
    """For all the frames that one job decodes, wanted or not."""

    def __init__(self, stream: Stream, job: Job) -> None:
        self._stream, self._count = stream, 0
        self._rows, self._row_bytes = job.size[1] * 3 // 2, job.size[0] << (job.format.bits > 8)
        self._hashes = stream.zeros(sum(map(len, job.runs)), np.uint64)

    def note(self, planes: int) -> None:
        arguments = planes, self._row_bytes, self._hashes, self._count
        self._stream.launch(_KERNELS["hash_frame"], self._rows, _WARP, *arguments)
        self._count += 1

    def check(self) -> None:
        if len(np.unique(self._stream.download(self._hashes)[: self._count])) < self._count:
            raise Concealed(REPEATS)
