"""Stands in for a GPU, so that the kernels and the code around them are tested on any machine."""

import functools
import sys

import pytest

from gdsio.codec import nvimgcodec
from gdsio.cuda import driver
from tests.emulator import cupy, libraries

DRIVER = driver.Driver((13, 0), (driver.Card("Emulated GPU", cupy.TOTAL_MEMORY, (9, 0)),))
_load_real_nvimgcodec = nvimgcodec.load


@functools.cache
def _load_nvimgcodec():
    try:
        return libraries.make_nvimgcodec(_load_real_nvimgcodec())
    except ImportError:
        pytest.skip("nvImageCodec is not installed")


def install(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", cupy)
    monkeypatch.setitem(sys.modules, "kvikio", libraries.kvikio)
    monkeypatch.setitem(sys.modules, "kvikio.defaults", libraries.kvikio.defaults)
    monkeypatch.setattr(nvimgcodec, "load", _load_nvimgcodec)
    monkeypatch.setattr(driver, "query", lambda: DRIVER)
