"""gdsio for PyTorch training loops."""

import importlib.util

from gdsio.errors import UnavailableError

if importlib.util.find_spec("torch") is None:
    raise UnavailableError("gdsio.torch needs PyTorch; install gdsio with its [torch] extra")

from gdsio.torch._decoded import decoded
from gdsio.torch._loader import Loader

__all__ = ["Loader", "decoded"]
