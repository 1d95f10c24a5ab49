"""One of PyNvVideoCodec's decoders, with its stream: packets in, RGB out."""

import ctypes
import itertools
from collections import deque
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from gdsio._util.columns import Array, Ints
from gdsio.codec.video.nvdec import complaints, library
from gdsio.codec.video.nvdec.declined import DAMAGE, STOPPED, Concealed, require
from gdsio.codec.video.nvdec.job import Job, Packet
from gdsio.codec.video.nvdec.library import Format
from gdsio.cuda.images import GpuImages
from gdsio.cuda.kernels import Kernels
from gdsio.cuda.stream import Stream, address

_KERNELS = Kernels(__file__, "rgb.cu")
_THREADS = 128
GROUP_BYTES = 32 << 20  # of RGB at a time, however many frames are chosen
_FLUSH = Packet(0, b"", False)  # after which it can start at any keyframe
_MISMATCH = "clips that it decodes differently from FFmpeg"


class Frames(NamedTuple):
    """Some of a clip's frames, not yet upright. They are valid until the next are asked for."""

    places: Ints  # among the chosen frames
    images: GpuImages


class Session:
    """Decodes clips of one format, up to `most_size`. Use it inside `with stream`, and not after an error."""

    def __init__(self, stream: Stream, format: Format, most_size: tuple[int, int]) -> None:
        import cupy

        nvc = library.load()
        latency = nvc.DisplayDecodeLatencyType
        self._decoder = nvc.CreateDecoder(
            gpuid=stream.device,
            codec=library.codec_id(format),
            cudacontext=cupy.cuda.driver.ctxGetCurrent(),
            cudastream=stream.handle,
            usedevicememory=True,
            maxwidth=most_size[0],
            maxheight=most_size[1],
            # Either way frames come in the order of their packets, which is all that tells them apart.
            latency=latency.ZERO if format.codec in ("H.264", "HEVC") else latency.LOW,
        )
        self._stream = stream  # after the decoder, so that it is also freed after it
        self._packet, self._whole = nvc.PacketData(), int(nvc.VideoPacketFlag.ENDOFPICTURE)
        self._rgb = stream.empty(max(GROUP_BYTES, 3 * most_size[0] * most_size[1]))
        self._size: tuple[int, int] | None = None
        self.packets_done = 0
        self.is_stopped = False

    def frames(self, job: Job) -> Iterator[Frames]:
        """Raises Declined, perhaps after giving some frames, which are then not to be trusted."""
        if job.size != self._size:
            self._decoder.setReconfigParams(*job.size)
            self._size = job.size
        frame_bytes, complained = 3 * job.size[0] * job.size[1], complaints.count()
        wanted, held = set(job.wanted.tolist()), list[int]()
        first, rows = job.runs[0][0].number, None
        for number, frame in itertools.chain.from_iterable(map(self._decode, job.runs)):
            if number != first and number not in wanted:
                continue
            if (len(held) + 1) * frame_bytes > self._rgb.nbytes:
                yield self._group(job, held)
                held = []
            self._to_rgb(job, frame, rgb := self._rgb[len(held) * frame_bytes :])
            if number == first:
                rows = self._start_download(job, rgb)
            if number in wanted:
                held.append(number)
        self._stream.synchronize()
        if complaints.count() != complained:
            raise Concealed(DAMAGE)
        require(rows and all(map(np.array_equal, rows, job.known_rows.values())), _MISMATCH)
        yield self._group(job, held)

    def _decode(self, run: list[Packet]) -> Iterator[tuple[int, Any]]:
        """Each frame with its packet's number. The next call reuses its memory, in the stream's order.

        Even unwanted frames are fetched, since only then does the library look for errors in them.
        """
        packet, due = self._packet, deque[int]()
        for number, data, has_frame in [*run, _FLUSH]:
            require(not self.is_stopped, STOPPED)
            packet.bsl_data = ctypes.cast(data, ctypes.c_void_p).value if data else 0  # type: ignore[arg-type]
            packet.bsl, packet.pts, packet.decode_flag = len(data), number, self._whole if data else 0
            if has_frame:
                due.append(number)
            for frame in self._decoder.Decode(packet):
                require(due, DAMAGE)
                yield due.popleft(), frame
            self.packets_done += 1
        require(not due, DAMAGE)

    def _to_rgb(self, job: Job, frame: Any, rgb: Array) -> None:
        (width, height), is_deep = job.size, job.format.bits > 8
        require((self._decoder.GetWidth(), self._decoder.GetHeight()) == job.size, _MISMATCH)
        require(frame.framesize() == width * height * 3 // 2 << is_deep, _MISMATCH)
        luma = frame.GetPtrToPlane(0)
        planes = luma, luma + (width * height << is_deep), is_deep
        grid = -(-width // _THREADS), height
        self._stream.launch(_KERNELS["to_rgb"], grid, _THREADS, *planes, rgb, width, *job.weights)

    def _start_download(self, job: Job, rgb: Array) -> list[Array]:
        pitch = 3 * job.size[0]
        return [self._stream.start_download(rgb[row * pitch : (row + 1) * pitch]) for row in job.known_rows]

    def _group(self, job: Job, held: list[int]) -> Frames:
        slots = {number: slot for slot, number in enumerate(held)}
        places = np.flatnonzero(np.isin(job.wanted, held))
        widths, heights = (np.full(len(places), side) for side in job.size)
        offsets = 3 * widths * heights * np.array([slots[each] for each in job.wanted[places].tolist()], int)
        return Frames(places, GpuImages(address(self._rgb) + offsets, widths, heights, 3 * widths, self._rgb))
