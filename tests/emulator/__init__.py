"""Stands in for a GPU, so that the kernels and the code around them are tested on any machine."""

import sys

from gdsio.cuda import driver
from tests.emulator import cupy

DRIVER = driver.Driver((13, 0), (driver.Card("Emulated GPU", cupy.TOTAL_MEMORY, (9, 0)),))


def install(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", cupy)
    monkeypatch.setattr(driver, "query", lambda: DRIVER)
