"""Stands in for a GPU, so that the kernels and the code around them are tested on any machine."""

import functools
import sys

import pytest

from gdsio.codec.nvimgcodec import c_api, library
from gdsio.cuda import driver
from tests.emulator import cupy, libraries

DRIVER = driver.Driver((13, 0), (driver.Card("Emulated GPU", cupy.TOTAL_MEMORY, (9, 0)),))
_load_real_nvimgcodec = library.load


@functools.cache
def _load_nvimgcodec():
    try:
        return libraries.make_nvimgcodec(_load_real_nvimgcodec())
    except ImportError:
        pytest.skip("nvImageCodec is not installed")


class _DecoderOnHost(c_api.BatchDecoder):
    """The real library's CPU decoder, writing into the emulated GPU's memory."""

    def __init__(self, device, threads, kinds, options):
        super().__init__(None, 1, [c_api.CPU_ONLY], options)


def install(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", cupy)
    monkeypatch.setitem(sys.modules, "kvikio", libraries.kvikio)
    monkeypatch.setitem(sys.modules, "kvikio.defaults", libraries.kvikio.defaults)
    monkeypatch.setattr(library, "load", _load_nvimgcodec)
    monkeypatch.setattr(c_api, "BatchDecoder", _DecoderOnHost)
    monkeypatch.setattr(driver, "query", lambda: DRIVER)
