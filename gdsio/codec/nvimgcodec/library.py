"""Loading nvImageCodec."""

import os
from typing import Any

_SERIES = "0.9."  # c_api.py mirrors this series' structs


def load() -> Any:
    """The library, without its own log on stderr: we report every failure ourselves."""
    os.environ.setdefault("PYNVIMGCODEC_VERBOSITY", "0")
    from nvidia import nvimgcodec

    if not nvimgcodec.__version__.startswith(_SERIES):
        raise ImportError(f"nvImageCodec is version {nvimgcodec.__version__}, and gdsio needs {_SERIES}x")
    return nvimgcodec
