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
from gdsio.codec.video.nvdec.repeats import Repeats
from gdsio.cuda.images import GpuImages
from gdsio.cuda.kernels import Kernels
from gdsio.cuda.stream import Stream, address

_KERNELS = Kernels(__file__, "rgb.cu")
_THREADS = 128
GROUP_BYTES = 32 << 20  # of RGB at a time, however many frames are chosen
_PACKETS_PER_CALL = 8  # since each call waits for the GIL. The library holds a frame for each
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
            latency=latency.LOW if format.codec == "VP9" else latency.ZERO,
        )
        self._stream = stream  # after the decoder, so that it is also freed after it
        self._packet, self._one_picture = nvc.PacketData(), int(nvc.VideoPacketFlag.ENDOFPICTURE)
        self._rgb = stream.empty(max(GROUP_BYTES, 3 * most_size[0] * most_size[1]))
        self._size: tuple[int, int] | None = None
        self.packets_done = self.resizes = 0
        self.is_stopped = False

    def frames(self, job: Job) -> Iterator[Frames]:
        """Raises Declined, perhaps after giving some frames, which are then not to be trusted."""
        if job.size != self._size:
            self._decoder.setReconfigParams(*job.size)
            self._size, self.resizes = job.size, self.resizes + 1
        frame_bytes, complained = 3 * job.size[0] * job.size[1], complaints.count()
        wanted, held = set(job.wanted.tolist()), list[int]()
        first, rows = job.runs[0][0].number, None
        repeats = Repeats(self._stream, job) if job.format.codec == "VP9" else None
        # Only start codes let the driver tell packets apart.
        per_call = 1 if repeats else max(min(_PACKETS_PER_CALL, GROUP_BYTES // frame_bytes), 1)
        for number, frame in itertools.chain.from_iterable(self._decode(run, per_call) for run in job.runs):
            if repeats:
                repeats.note(self._planes(job, frame))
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
        if repeats:
            repeats.check()
        require(rows and all(map(np.array_equal, rows, job.known_rows.values())), _MISMATCH)
        yield self._group(job, held)

    def _decode(self, run: list[Packet], per_call: int) -> Iterator[tuple[int, Any]]:
        """Each frame with its packet's number. The next call reuses its memory, in the stream's order.

        Even unwanted frames are fetched, since only then does the library look for errors in them.
        """
        packet, due = self._packet, deque[int]()
        # The last is empty, which flushes the decoder, so that it can start again at any keyframe.
        for start in range(0, len(run) + per_call, per_call):
            require(not self.is_stopped, STOPPED)
            part = run[start : start + per_call]
            data = b"".join(each.data for each in part)
            packet.bsl_data = ctypes.cast(data, ctypes.c_void_p).value if data else 0  # type: ignore[arg-type]
            packet.bsl, packet.pts = len(data), part[0].number if part else 0
            # With that flag on several packets, frames are lost and the process may crash.
            packet.decode_flag = self._one_picture if part and per_call == 1 else 0
            due.extend(each.number for each in part if each.has_frame)
            for frame in self._decoder.Decode(packet):
                require(due, DAMAGE)
                yield due.popleft(), frame
            self.packets_done += len(part)
        require(not due, DAMAGE)

    def _planes(self, job: Job, frame: Any) -> int:
        """The address of the frame's luma, which its chroma follows."""
        require((self._decoder.GetWidth(), self._decoder.GetHeight()) == job.size, _MISMATCH)
        require(frame.framesize() == job.size[0] * job.size[1] * 3 // 2 << (job.format.bits > 8), _MISMATCH)
        return int(frame.GetPtrToPlane(0))

    def _to_rgb(self, job: Job, frame: Any, rgb: Array) -> None:
        (width, height), is_deep, luma = job.size, job.format.bits > 8, self._planes(job, frame)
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
