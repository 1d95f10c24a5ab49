"""Finding the finished units whose inputs were only away for a while, as when a mount had dropped."""

import json
import os
from collections.abc import Iterator, Mapping

import numpy as np

from gdsio.job.plan import Plan
from gdsio.sinks.ledger import Ledger, UnitResult
from gdsio.sources import INLINE, Catalog, Samples
from gdsio.storage.plain_reads import is_reason


def units_worth_redoing(plan: Plan, ledger: Ledger, done: Mapping[int, UnitResult]) -> Iterator[int]:
    """Those with a sample that could not be read then, and whose files are now as they were listed."""
    for unit in (unit for unit, result in done.items() if result.rejected):
        rejects = map(json.loads, ledger.reject_lines(unit))
        unread = {
            (reject["source"], reject.get("member")) for reject in rejects if is_reason(reject["reason"])
        }
        windows = map(plan.catalog.samples.take, plan.windows(unit) if unread else ())
        if any(_any_is_back(plan.catalog, samples, unread) for samples in windows):
            yield unit


def _any_is_back(catalog: Catalog, samples: Samples, unread: set[tuple[str, str | None]]) -> bool:
    containers = samples.members["container"][samples.pictures].tolist()
    origins = map(catalog.origin, containers, samples.names[samples.pictures].tolist())
    rows = (row for row, origin in enumerate(origins) if origin in unread)
    return any(_is_back(catalog, samples.take(np.array([row]))) for row in rows)


def _is_back(catalog: Catalog, sample: Samples) -> bool:
    for member, name in zip(sample.members, sample.names.tolist(), strict=True):
        if member["container"] == INLINE:
            continue
        container = catalog.containers[member["container"]]
        path, is_tar = container.origin(name)[0], container.kind == "tar"
        listed = (container.size, container.mtime_ns) if is_tar else (member["size"], member["mtime_ns"])
        try:
            status = os.stat(path)
        except OSError:
            return False
        if (status.st_size, status.st_mtime_ns) != listed or not os.access(path, os.R_OK):
            return False
    return True
