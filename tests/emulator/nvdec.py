"""The part of PyNvVideoCodec that gdsio uses, on PyAV. It has the faults that the real one showed on an H200.

It conceals errors and says so only on C's stdout. For VP9 it says nothing, and repeats a frame. It keeps its
output's size until it is told another. Its timestamps say nothing, and each call reuses the memory of the
last one's frames.
"""

import contextlib
import ctypes
import enum
import re
import types

import numpy as np

from tests.emulator import cupy, streams

__version__ = "3.0.0"
cudaVideoCodec = enum.Enum("cudaVideoCodec", {"H264": "h264", "HEVC": "hevc", "VP9": "vp9"})
cudaVideoChromaFormat = enum.Enum("cudaVideoChromaFormat", ["420"])
DisplayDecodeLatencyType = enum.Enum("DisplayDecodeLatencyType", ["NATIVE", "LOW", "ZERO"])
VideoPacketFlag = enum.IntEnum("VideoPacketFlag", {"ENDOFPICTURE": 8})
PacketData = types.SimpleNamespace
_SMALLEST = {"H264": (48, 16), "HEVC": (144, 144), "VP9": (128, 128)}
# What a picture's first slice begins with.
_FIRST_SLICE = {
    "H264": re.compile(rb"[\x01\x21\x41\x61\x25\x45\x65][\x80-\xff]"),
    "HEVC": re.compile(rb"[\x00-\x3f].[\x80-\xff]", re.DOTALL),
}
_START = b"\0\0\0\1"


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
        self._memory, self._unfinished, self._shown = [], b"", None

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
        data = ctypes.string_at(packet.bsl_data, packet.bsl) if packet.bsl else b""
        pictures, self._unfinished = self._split(self._unfinished + data), b""
        if packet.decode_flag == VideoPacketFlag.ENDOFPICTURE:
            assert len(pictures) == 1, "the real one corrupts the heap"
        elif data:
            self._unfinished = pictures.pop()
        decoded = [planes for planes in map(self._decode, pictures) if planes is not None]
        if not data:
            self._packets = []
        return [self._frame(slot, planes) for slot, planes in enumerate(decoded)]

    def _split(self, data):
        """Parameter sets go with the picture that follows them."""
        if self._codec.name == "VP9":
            return [data] if data else []
        pictures, sets = [], b""
        for unit in data.split(_START)[1:]:
            if unit[0] & 31 in (7, 8) if self._codec.name == "H264" else unit[0] >> 1 in (32, 33, 34):
                sets += _START + unit
                continue
            if _FIRST_SLICE[self._codec.name].match(unit):
                pictures.append(b"")
            pictures[-1], sets = pictures[-1] + sets + _START + unit, b""
        return pictures

    def _decode(self, picture):
        self._packets.append(picture)
        frame, has_errors = self._last_frame()
        if has_errors and self._codec.name != "VP9":
            ctypes.CDLL(None).printf(b"Decode Error occurred for picture %d\n", len(self._packets))
        if frame is not None:
            self._shown = self._nv12(frame)
        elif not has_errors:
            return None
        return self._shown

    def _frame(self, slot, planes):
        if slot == len(self._memory):
            self._memory.append(cupy.Memory(3 * self._most[0] * self._most[1]))
        place = self._memory[slot].ptr
        self._stream.submit(ctypes.memmove, place, planes.ctypes, planes.nbytes)
        return types.SimpleNamespace(framesize=lambda: planes.nbytes, GetPtrToPlane=lambda _: place)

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
