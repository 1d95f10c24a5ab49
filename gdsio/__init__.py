"""Convert and load image datasets on the GPU.

The public names are those in `__all__` here, in `gdsio.augment` and in `gdsio.torch`. The other modules may
change.
"""

import importlib
from typing import TYPE_CHECKING, Any

from gdsio._util.text import printable
from gdsio.errors import BadInputError, GdsioError, MachineError, Reject, UnavailableError, UsageError

if TYPE_CHECKING:
    from gdsio.doctor import Diagnosis, Finding, diagnose
    from gdsio.inspection import Inspection, inspect
    from gdsio.job.convert import convert
    from gdsio.job.report import Report
    from gdsio.job.settings import read_config
    from gdsio.loading.batch import Batch
    from gdsio.loading.decoder import Decoder
    from gdsio.loading.reader import Reader
    from gdsio.writer.writer import Writer

__version__ = "0.2.0"
__all__ = [
    "BadInputError",
    "Batch",
    "Decoder",
    "Diagnosis",
    "Finding",
    "GdsioError",
    "Inspection",
    "MachineError",
    "Reader",
    "Reject",
    "Report",
    "UnavailableError",
    "UsageError",
    "Writer",
    "convert",
    "diagnose",
    "inspect",
    "printable",
    "read_config",
]

# Loaded on first use, so that `import gdsio` and every worker process start quickly.
_HOMES = {
    "Batch": "loading.batch",
    "Decoder": "loading.decoder",
    "Diagnosis": "doctor",
    "Finding": "doctor",
    "Inspection": "inspection",
    "Reader": "loading.reader",
    "Report": "job.report",
    "Writer": "writer.writer",
    "convert": "job.convert",
    "diagnose": "doctor",
    "inspect": "inspection",
    "read_config": "job.settings",
}


def __getattr__(name: str) -> Any:
    if name in ("augment", "torch"):
        return importlib.import_module(f"gdsio.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'gdsio' has no attribute {name!r}")
    return getattr(importlib.import_module(f"gdsio.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
