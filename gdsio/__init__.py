"""Convert and load image datasets on the GPU."""

import importlib
from typing import TYPE_CHECKING, Any

from gdsio.text import printable

if TYPE_CHECKING:
    from gdsio.doctor import Diagnosis, Finding, diagnose

__version__ = "0.1.0"
__all__ = ["Diagnosis", "Finding", "diagnose", "printable"]
_HOMES = {"Diagnosis": "doctor", "Finding": "doctor", "diagnose": "doctor"}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'gdsio' has no attribute {name!r}")
    return getattr(importlib.import_module(f"gdsio.{_HOMES[name]}"), name)
