"""Gives a run its plan: makes and stores a new one, or checks that the stored one is for the same job."""

import contextlib
import json
import logging
import os
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from gdsio.errors import UsageError
from gdsio.job.plan import Plan
from gdsio.job.settings import Settings
from gdsio.parallel import ProcessPool, usable_cores
from gdsio.pipeline.entries import output_names
from gdsio.sinks.destination import Destination
from gdsio.sinks.presence import Presence
from gdsio.sources import Catalog, changes_since, list_sources
from gdsio.storage.durable import publish

_log = logging.getLogger("gdsio")
_NAMED = 3
_POLL_SECONDS = 0.2


class Planner:
    def __init__(self, sources: Sequence[str], destination: Destination, settings: Settings) -> None:
        self._sources, self._destination, self._settings = sources, destination, settings
        self._job = {"sources": list(map(os.path.abspath, sources)), "options": settings.identity}
        real_dest = os.path.realpath(destination.path)
        if any(os.path.isdir(source) and os.path.realpath(source) == real_dest for source in sources):
            raise UsageError(f"{destination.path} is a source, and sources are never written to")

    def stored(self) -> Plan | None:
        """The plan of an earlier run that this one continues."""
        if self._settings.running.overwrite or (job := self._destination.job()) is None:
            return None
        if differences := _differences(job, self._job):
            raise UsageError(
                f"{self._destination.path} holds another job ({'; '.join(differences)}); "
                "choose another folder, or use overwrite"
            )
        return Plan.load(self._destination.plan)

    def fresh(self) -> Plan:
        dataset = self._settings.dataset
        with self._pool() as pool:
            catalog = list_sources(
                self._sources,
                labels=dataset.labels,
                naming="paths" if dataset.to == "files" else "keys",
                exclude=str(self._destination.path),
                pool=pool,
            )
        if dataset.to == "files" or self._destination.plan.exists():
            _refuse_sources_inside(catalog, self._destination.path)
        return Plan.make(catalog, dataset)

    def start(self, presence: Presence) -> Plan:
        """Plan the job and store that. Of several parts that start at once, one does and the rest wait."""
        with self._turn(presence):
            if plan := self.stored():
                return plan
            plan = self.fresh()  # first, so that a mistyped source costs no earlier output
            if self._settings.running.overwrite:
                self._destination.discard()
            to_files = self._settings.dataset.to == "files"
            self._destination.refuse_foreign(
                output_names(plan.catalog, self._settings.encoding) if to_files else ()
            )
            plan.save(stage := self._destination.stage(presence.folder))
            self._destination.begin(stage, self._job)
        return self.stored() or Plan.load(self._destination.plan)

    @contextlib.contextmanager
    def _turn(self, presence: Presence) -> Iterator[None]:
        lease, claim = self._destination.record / "planner", self._destination.stage(presence.folder)
        (claim / presence.folder.name).touch()
        while not publish(claim, lease):
            if self._destination.plan.exists() and not self._settings.running.overwrite:
                break
            with contextlib.suppress(FileNotFoundError):
                for holder in os.listdir(lease):
                    if not presence.is_alive(holder):
                        (lease / holder).unlink()  # an empty folder can be renamed over
            time.sleep(_POLL_SECONDS)
        try:
            yield
        finally:
            with contextlib.suppress(OSError):
                (lease / presence.folder.name).unlink()
                lease.rmdir()

    def changes(self, plan: Plan) -> str | None:
        """How the sources now differ from those that were planned, if they do."""
        labels, dest = self._settings.dataset.labels, str(self._destination.path)
        with self._pool() as pool:
            found = changes_since(plan.catalog, self._sources, labels=labels, exclude=dest, pool=pool)
        kinds = {"added": found.added, "removed": found.removed, "changed": found.changed}
        return (
            "; ".join(f"{len(paths)} {kind} ({_some(paths)})" for kind, paths in kinds.items() if paths)
            or None
        )

    def _pool(self) -> ProcessPool:
        return ProcessPool(self._settings.hardware.workers or usable_cores())


def _some(names: Sequence[str]) -> str:
    return ", ".join(names[:_NAMED]) + (", ..." if len(names) > _NAMED else "")


def _differences(stored: dict[str, Any], wanted: dict[str, Any]) -> list[str]:
    if "sources" not in stored:
        return ["it was written by a Writer"]
    # Through Settings, so that an option added since then has its default.
    was, now = Settings.of(stored["options"]).identity, wanted["options"]
    found = [
        f"{name} was {_shown(name, was[name])}, not {_shown(name, now[name])}"
        for name in now
        if was[name] != now[name]
    ]
    before, after = stored["sources"], wanted["sources"]
    if before != after and list(map(os.path.realpath, before)) != list(map(os.path.realpath, after)):
        gone, new = sorted(set(before) - set(after)), sorted(set(after) - set(before))
        named = [
            f"its sources {verb} {_some(paths)}"
            for verb, paths in (("include", gone), ("lack", new))
            if paths
        ]
        found += named or ["its sources are in another order"]
    return found


def _shown(name: str, value: object) -> str:
    if isinstance(value, list):
        return ("x" if name == "resize" else ",").join(map(str, value))
    return "none" if value is None else json.dumps(value).strip('"')


def _refuse_sources_inside(catalog: Catalog, dest: Path) -> None:
    """Loose output could land on a source that lies in DEST, and `overwrite` could remove one."""
    inside = os.path.join(os.path.realpath(dest), "")
    samples = catalog.samples
    for index, container in enumerate(catalog.containers):
        path = os.path.join(os.path.realpath(container.path), "")
        is_inside = path.startswith(inside)
        if container.kind == "folder" and inside.startswith(path) and not is_inside:
            prefix = np.frombuffer(os.fsencode(inside[len(path) :]), np.uint8)
            names = samples.names[
                (samples.members["container"] == index) & (samples.names.sizes > len(prefix))
            ]
            starts = names.offsets
            for place, byte in enumerate(prefix):
                starts = starts[names.buffer[starts + place] == byte]
            is_inside = len(starts) > 0
        if is_inside:
            raise UsageError(
                f"some sources lie inside {dest}, where they could be replaced; choose another folder"
            )
