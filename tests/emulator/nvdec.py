"""The part of PyNvVideoCodec that gdsio uses, on PyAV. It has the faults that the real one showed on an H200.

It conceals errors and says so only on C's stdout, and for VP9 not at all. It keeps its output's size until it
is told another. Its timestamps say nothing, and each call reuses the memory of the last one's frames. Unlike
an H200, it takes AV1.
"""

import contextlib
import ctypes
import enum
import types

import numpy as np

from tests.emulator import cupy, streams

__version__ = "3.0.0"
cudaVideoCodec = enum.Enum(
    "cudaVideoCodec", {"H264": "h264", "HEVC": "hevc", "VP9": "vp9", "AV1": "libdav1d"}
)
cudaVideoChromaFormat = enum.Enum("cudaVideoChromaFormat", ["420"])
DisplayDecodeLatencyType = enum.Enum("DisplayDecodeLatencyType", ["NATIVE", "LOW", "ZERO"])
VideoPacketFlag = enum.IntEnum("VideoPacketFlag", {"ENDOFPICTURE": 8})
PacketData = types.SimpleNamespace
_SMALLEST = {"H264": (48, 16), "HEVC": (144, 144), "VP9": (128, 128), "AV1": (128, 128)}


def GetDecoderCaps(gpuid, codec, chromaformat, bitdepth):
    caps = {"supported": int((codec.name, bitdepth) != ("H264", 10)), "num_decoder_engines": 1}
    least = dict(zip(("width_min", "height_min"), _SMALLEST[codec.name], strict=True))
    return caps | least | {"width_max": 4096, "height_max": 4096}


def _in_blocks(size):
    return [-(-side // 16) for side in size]


class CreateDecoder:
    def __init__(
        self, *, gpuid, codec, cudacontext, cudastream, usedevicememory, maxwidth, maxheight, latency
    ):
        assert usedevicememory and latency.name == ("ZERO" if codec.name in ("H264", "HEVC") else "LOW")
        self._codec, self._stream, self._most = codec, streams.from_handle(cudastream), (maxwidth, maxheight)
        self._packets, self._size, self._pixels = [], None, None
        self._surface = (0, 0)
        self._memory = cupy.Memory(3 * maxwidth * maxheight)

    def setReconfigParams(self, width, height):
        if width > self._most[0] or height > self._most[1]:
            raise RuntimeError("Resize dimensions must be lower than max width and height")
        self._size = width, height
        # The output surface changes only with the coded size.
        if self._codec.name not in ("H264", "HEVC") or _in_blocks(self._size) != _in_blocks(self._surface):
            self._surface = self._size

    def GetWidth(self):
        return self._size[0]

    def GetHeight(self):
        return self._size[1]

    def Decode(self, packet):
        if not packet.bsl:
            self._packets = []
            return []
        assert packet.decode_flag == VideoPacketFlag.ENDOFPICTURE
        self._packets.append(ctypes.string_at(packet.bsl_data, packet.bsl))
        frame, has_errors = self._last_frame()
        if has_errors and self._codec.name != "VP9":
            ctypes.CDLL(None).printf(b"Decode Error occurred for picture %d\n", len(self._packets))
        if frame is None and not has_errors:
            return []
        planes = (
            np.full(self._size[0] * self._size[1] * 3 // 2, 128, np.uint8)
            if frame is None
            else self._nv12(frame)
        )
        self._stream.submit(ctypes.memmove, self._memory.ptr, planes.ctypes, planes.nbytes)
        return [
            types.SimpleNamespace(framesize=lambda: planes.nbytes, GetPtrToPlane=lambda _: self._memory.ptr)
        ]

    def _last_frame(self):
        """FFmpeg gives a frame before its turn only when it is flushed, so each call starts afresh."""
        import av

        context, frames = av.CodecContext.create(self._codec.value, "r"), []
        context.thread_count, context.options = 1, {"flags2": "showall"}
        with contextlib.suppress(av.FFmpegError):
            for number, data in enumerate(self._packets):
                packet = av.Packet(data)
                packet.pts = number
                frames += context.decode(packet)
            frames += context.decode(None)
            frame = next((each for each in frames if each.pts == number), None)
            return frame, frame is not None and frame.is_corrupt
        return None, True

    def _nv12(self, frame):
        self._size, self._pixels = (
            self._size or (frame.width, frame.height),
            self._pixels or frame.format.name,
        )
        if (is_deep := "10" in frame.format.name) != ("10" in self._pixels):
            raise RuntimeError("Reconfigure Not supported for bit depth change")
        frame, dtype = frame.reformat(*self._size), np.dtype(np.uint16 if is_deep else np.uint8)
        y, u, v = (
            np.ndarray((plane.height, plane.width), dtype, plane, strides=(plane.line_size, dtype.itemsize))
            for plane in frame.planes
        )
        y = y.copy()
        y[self._surface[1] :], y[:, self._surface[0] :] = 0, 0
        return np.concatenate([y.ravel(), np.dstack([u, v]).ravel()]) << 6 * is_deep
