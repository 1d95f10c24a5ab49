"""Stands in for a GPU, so that the kernels and the code around them are tested on any machine."""

import ctypes
import dataclasses
import functools
import sys

import numpy as np

from gdsio.codec.nvimgcodec import c_api, library
from gdsio.cuda import driver, fence, stream
from tests.emulator import cupy, libraries, nvdec, streams

DRIVER = driver.Driver((13, 0), (driver.Card("Emulated GPU", cupy.TOTAL_MEMORY, (9, 0)),))
_free_pool = stream._free


class _DecoderOnHost(c_api.BatchDecoder):
    """The real library's CPU decoder, writing into the emulated GPU's memory."""

    def __init__(self, device, threads, kinds, options):
        super().__init__(None, 1, [c_api.CPU_ONLY], options)

    def decode(self, files, targets, stream):
        """As on a GPU, the verdicts come at once and the pixels in the stream's order."""
        images = [np.empty(size, np.uint8) for size in targets.heights * targets.pitches]
        addresses = np.array([image.ctypes.data for image in images], np.int64)
        decoded = super().decode(files, dataclasses.replace(targets, addresses=addresses), 0)
        for row in np.flatnonzero(decoded):
            target, image = int(targets.addresses[row]), images[row]
            streams.from_handle(stream).submit(ctypes.memmove, target, image.ctypes, image.nbytes)
        return decoded


class _EncoderOnHost(c_api.BatchEncoder):
    """The real library's CPU encoder, which also stands in for its GPU one."""

    def __init__(self, device, threads, kinds):
        super().__init__(None, 1, [c_api.CPU_ONLY])
        self._on_gpu = device is not None

    def encode(self, images, encoding, stream):
        if self._on_gpu:
            streams.from_handle(stream).synchronize()
        return super().encode(images, encoding, 0)


def _free_while_installed(*arguments):
    """A traceback can keep a stream until after its test."""
    if sys.modules.get("cupy") is cupy:
        _free_pool(*arguments)


def install(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", cupy)
    monkeypatch.setitem(sys.modules, "kvikio", libraries.kvikio)
    monkeypatch.setitem(sys.modules, "kvikio.defaults", libraries.kvikio.defaults)
    monkeypatch.setitem(sys.modules, "PyNvVideoCodec", nvdec)
    monkeypatch.setattr(c_api, "BatchEncoder", _EncoderOnHost)
    monkeypatch.setattr(c_api, "BatchDecoder", _DecoderOnHost)
    monkeypatch.setattr(driver, "query", lambda: DRIVER)
    monkeypatch.setattr(fence, "_record_context", lambda: streams.record_context)
    monkeypatch.setattr(stream, "_free", _free_while_installed)
