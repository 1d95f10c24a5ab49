"""What gdsio raises on purpose, and the record of an input it rejected."""

import enum
import json
from dataclasses import dataclass, field
from typing import NamedTuple

# As pyproject.toml has them. A checkout that is not installed has no metadata to read them from.
EXTRAS = {
    "cu12": ["cupy-cuda12x>=14.2", "kvikio-cu12==26.10.*", "nvidia-nvimgcodec-cu12[all]==0.9.*"],
    "cu13": ["cupy-cuda13x>=14.2", "kvikio-cu13==26.10.*", "nvidia-nvimgcodec-cu13[all]==0.9.*"],
    "heif": ["pillow-heif>=1.1"],
    "nvdec": ["av>=18.1", "PyNvVideoCodec==3.0.*"],
    "parquet": ["pyarrow>=21"],
    "ray": ["ray>=2.50"],
    "remote": ["obstore>=0.12.1"],
    "torch": ["torch>=2.4"],
    "video": ["av>=18.1"],
}


class GdsioError(Exception):
    """Base of every error that gdsio raises on purpose. The message is one line, fit for a user."""


class UsageError(GdsioError, ValueError):
    """An option, a source or a destination is wrong."""


class UnavailableError(GdsioError, RuntimeError):
    """A device, codec, route or package that was asked for cannot be had here."""


class MachineError(GdsioError, RuntimeError):
    """A disk, a GPU or a worker process failed. The inputs are not to blame."""


class GpuMemoryError(MachineError):
    """The GPU has no room for this piece of work. A smaller piece may fit."""


class BadInputError(GdsioError):
    """An input cannot be converted, and `on_error` is "stop"."""


def first_line(error: BaseException) -> str:
    """The gist of another library's error."""
    return next(filter(str.strip, str(error).splitlines()), type(error).__name__).strip()


def needs_extra(feature: str, extra: str) -> str:
    """The message for a missing extra.

    It names the extra's own packages: gdsio is not on PyPI, where `gdsio[extra]` could be someone else's.
    """
    packages = " ".join(f"'{package}'" for package in EXTRAS[extra])
    return f"{feature} needs the {extra} extra: pip install {packages}"


class RejectCode(enum.StrEnum):
    """Why an input was rejected. The values are stored and public, so they never change."""

    MISSING = "missing"
    UNREADABLE = "unreadable"
    CHANGED = "changed"
    EMPTY = "empty"
    NOT_AN_IMAGE = "not_an_image"
    UNSUPPORTED = "unsupported"
    NEEDS_EXTRA = "needs_extra"
    TRUNCATED = "truncated"
    DAMAGED = "damaged"
    TOO_LARGE = "too_large"
    AMBIGUOUS = "ambiguous"
    BAD_FIELD = "bad_field"


class FilterCode(enum.StrEnum):
    """Why a good image was left out, as the options asked. It is not a reject."""

    MIN_SIZE = "min_size"
    MAX_ASPECT = "max_aspect"


class Reason(NamedTuple):
    """A reject's code, for programs, and its message, for people."""

    code: RejectCode | FilterCode
    message: str

    def prefixed(self, prefix: str) -> "Reason":
        return Reason(self.code, prefix + self.message)


@dataclass(frozen=True)
class Reject:
    """An input that gave no image: a file, or a `member` of the archive `source`.

    `reason` is for people and may be reworded. `code` is stable, and is None only in records of 0.1.
    """

    source: str
    member: str | None
    reason: str
    code: str | None = field(default=None, compare=False)  # so that three-field rejects still compare equal

    def __str__(self) -> str:
        where = self.source if self.member is None else f"{self.source}: {self.member}"
        return f"{where}: {self.reason}"

    def to_dict(self) -> dict[str, str]:
        member = {} if self.member is None else {"member": self.member}
        code = {} if self.code is None else {"code": self.code}
        return {"source": self.source, **member, "reason": self.reason, **code}


def make_reject(source: str, member: str | None, reason: Reason) -> Reject:
    return Reject(source, member, reason.message, reason.code.value)


def parse_reject(found: dict[str, str]) -> Reject:
    return Reject(found["source"], found.get("member"), found["reason"], found.get("code"))


def reject_line(reject: Reject) -> bytes:
    """As rejects.jsonl holds it."""
    return json.dumps(reject.to_dict()).encode() + b"\n"
