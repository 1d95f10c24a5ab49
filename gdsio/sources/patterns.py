"""Globs and brace patterns."""

import glob
import os
import re
from collections.abc import Iterator
from itertools import product
from math import prod

from gdsio.errors import UsageError

MAX_EXPANSIONS = 1_000_000

_RANGE = re.compile(r"(\d{1,18})\.\.(\d{1,18})")
# A group with a comma or a range, which may hold groups one level down.
_GROUP = re.compile(r"\{(\d+\.\.\d+|(?=[^{}]*(?:\{[^{}]*\}[^{}]*)*?,)(?:[^{}]|\{[^{}]*\})*)\}")
_COMMA = re.compile(r",(?![^{}]*\})")


def expand_braces(pattern: str) -> list[str]:
    """Every name that `{000..127}`, `{a,b}` and webdataset's `::` stand for."""
    return [name for piece in pattern.split("::") for name in _expand(piece)]


def is_glob(pattern: str) -> bool:
    return any(character in pattern for character in "*?[")


def expand_glob(pattern: str) -> list[str]:
    """The matches in ImageFolder's order. Leading folders that exist are taken literally."""
    folder, rest = os.path.split(pattern)
    while is_glob(folder) and not os.path.isdir(folder):
        folder, name = os.path.split(folder)
        rest = os.path.join(name, rest)
    matches = _matches(folder, [part for part in rest.split("/") if part], frozenset())
    return sorted({path for path in matches if os.path.isdir(path) or rest[-1:] != "/"}, key=os.path.split)


def absolute(path: str) -> str:
    """Like `os.path.abspath`, but right when `..` follows a link."""
    if ".." not in path.split("/"):
        return os.path.abspath(path)
    folder, name = os.path.split(path)
    return os.path.normpath(os.path.join(os.path.realpath(folder), name))


def _expand(pattern: str) -> list[str]:
    pieces = _GROUP.split(pattern)  # text and groups in turn
    choices = [_choices(piece, pattern) if place % 2 else [piece] for place, piece in enumerate(pieces)]
    _check_count(prod(map(len, choices)), pattern)
    return ["".join(chosen) for chosen in product(*choices)]


def _choices(group: str, pattern: str) -> list[str]:
    match = _RANGE.fullmatch(group)
    if match is None:
        return [name for choice in _COMMA.split(group) for name in _expand(choice)]
    first, last = map(int, match.groups())
    _check_count(abs(last - first) + 1, pattern)
    padded = any(len(end) > 1 and end.startswith("0") for end in match.groups())
    width = max(map(len, match.groups())) if padded else 0
    step = 1 if last >= first else -1
    return [str(number).zfill(width) for number in range(first, last + step, step)]


def _check_count(count: int, pattern: str) -> None:
    if count > MAX_EXPANSIONS:
        raise UsageError(f"{pattern}: stands for {count} names, over the limit of {MAX_EXPANSIONS}")


def _matches(folder: str, parts: list[str], above: frozenset[str]) -> Iterator[str]:
    """`glob.glob` with a `**` that stops at a loop of links, and that matches only files at the end."""
    if "**" not in parts:
        yield from glob.iglob(os.path.join(glob.escape(folder), *parts))
    elif parts[0] != "**":
        for match in _matches(folder, [parts[0], ""], above):
            yield from _matches(match, parts[1:], above)
    elif (real := os.path.realpath(folder)) not in above:
        here = _matches(folder, parts[1:] or ["*"], above)
        yield from (path for path in here if parts[1:] not in ([], ["*"]) or not os.path.isdir(path))
        for match in _matches(folder, ["*", ""], above):
            yield from _matches(match, parts, above | {real})
