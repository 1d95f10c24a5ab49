"""Gives a run its plan: makes and stores a new one, or checks that the stored one is for the same job."""

import contextlib
import ctypes
import json
import logging
import os
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from gdsio.errors import UsageError
from gdsio.job.plan import Plan
from gdsio.job.settings import Settings
from gdsio.parallel import ProcessPool
from gdsio.pipeline.entries import output_names
from gdsio.sinks.destination import Destination, is_reserved
from gdsio.sinks.presence import POLL_SECONDS, Presence
from gdsio.sources import Catalog, Samples, changes_since, list_sources
from gdsio.storage.durable import publish

_log = logging.getLogger("gdsio")
_NAMED = 3
_LONGEST_POLL_SECONDS = 2.0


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

    def fresh(self, scratch: Path | None) -> Plan:
        dataset = self._settings.dataset
        self._refuse_hiding_sources()
        with self._pool() as pool:
            catalog = list_sources(
                self._sources,
                labels=dataset.labels,
                naming="paths" if dataset.to == "files" else "keys",
                exclude=str(self._destination.path),
                pool=pool,
                scratch=scratch,
            )
        self._protect_sources(catalog)
        return Plan.make(catalog, dataset)

    def _refuse_hiding_sources(self) -> None:
        """The listing passes over DEST, so the user's own files there would be dropped uncounted."""
        destination = self._destination
        held = set(os.listdir(destination.path)) if destination.path.is_dir() else set()
        if not held - {destination.record.name} or destination.plan.exists():
            return
        dest = destination.path.resolve()
        for source in filter(os.path.isdir, self._sources):
            if dest.is_relative_to(os.path.realpath(source)):
                raise UsageError(
                    f"{destination.path} lies inside the source {source} and is not empty, so what it holds "
                    "would be left out; choose a new or empty folder"
                )

    def _protect_sources(self, catalog: Catalog) -> None:
        """Output could land on a source that lies in DEST, and `overwrite` could remove one."""
        destination = self._destination
        kinds = [self._settings.dataset.to]
        if destination.plan.exists():
            earlier = destination.readable_job()
            kinds.append(earlier["options"].get("to") if earlier else "files")
        dest = os.path.realpath(destination.path)
        if _has_reserved_name(catalog, dest) or ("files" in kinds and _lies_inside(catalog, dest)):
            raise UsageError(
                f"some sources lie inside {destination.path}, where they could be replaced; "
                "choose another folder"
            )

    def refuse_foreign(self, plan: Plan) -> None:
        to_files = self._settings.dataset.to == "files"
        self._destination.refuse_foreign(
            output_names(plan.catalog, self._settings.encoding) if to_files else ()
        )

    def start(self, presence: Presence) -> Plan:
        """Plan the job and store that. Of several parts that start at once, one does and the rest wait."""
        with self._turn(presence):
            if plan := self.stored():
                return plan
            self._destination.resume_discarding()
            plan = self.fresh(presence.folder)  # first, so that a mistyped source costs no earlier output
            if self._settings.running.overwrite:
                self._destination.discard()
            self.refuse_foreign(plan)
            plan.save(stage := self._destination.stage(presence.folder))
            self._destination.begin(stage, self._job)
        del plan  # the stored one is mapped
        _give_back_freed_memory()
        return self.stored() or Plan.load(self._destination.plan)

    @contextlib.contextmanager
    def _turn(self, presence: Presence) -> Iterator[None]:
        lease, claim = self._destination.record / "planner", self._destination.stage(presence.folder)
        (claim / presence.folder.name).touch()
        pause = POLL_SECONDS
        while not publish(claim, lease):
            if self._destination.plan.exists() and not self._settings.running.overwrite:
                break
            with contextlib.suppress(FileNotFoundError):
                for holder in os.listdir(lease):
                    if not presence.is_alive(holder):
                        (lease / holder).unlink()  # an empty folder can be renamed over
                    elif pause == POLL_SECONDS:
                        _log.info("waiting for another part to list the sources")
            time.sleep(pause := min(1.2 * pause, _LONGEST_POLL_SECONDS))
        try:
            yield
        finally:
            with contextlib.suppress(OSError):
                (lease / presence.folder.name).unlink()
                lease.rmdir()

    def changes(self, plan: Plan, scratch: Path | None) -> str | None:
        """How the sources now differ from those that were planned, if they do."""
        labels, dest = self._settings.dataset.labels, str(self._destination.path)
        with self._pool() as pool:
            found = changes_since(
                plan.catalog, self._sources, labels=labels, exclude=dest, pool=pool, scratch=scratch
            )
        told = (f"{each.count} {kind} ({_some(each.examples, each.count)})" for kind, each in found.items())
        return "; ".join(told) or None

    def _pool(self) -> ProcessPool:
        return ProcessPool(self._settings.hardware.cores())


def _give_back_freed_memory() -> None:
    """glibc would keep much of what the listing used for the rest of the job."""
    with contextlib.suppress(AttributeError):
        ctypes.CDLL(None).malloc_trim(0)


def _some(names: Sequence[str], count: int) -> str:
    return ", ".join(names[:_NAMED]) + (", ..." if count > _NAMED else "")


def _differences(stored: dict[str, Any], wanted: dict[str, Any]) -> list[str]:
    if "sources" not in stored:
        return ["it was written by a Writer"]
    if unknown := sorted(stored["options"].keys() - wanted["options"].keys()):
        return [f"it has the option {unknown[0]} of a newer gdsio"]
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
            f"its sources {verb} {_some(paths, len(paths))}"
            for verb, paths in (("include", gone), ("lack", new))
            if paths
        ]
        found += named or ["its sources are in another order"]
    return found


def _shown(name: str, value: object) -> str:
    if isinstance(value, list):
        return ("x" if name == "resize" else ",").join(map(str, value))
    return "none" if value is None else json.dumps(value).strip('"')


def _has_reserved_name(catalog: Catalog, dest: str) -> bool:
    tars = (container.path for container in catalog.containers if container.kind == "tar")
    paths = (os.path.split(os.path.realpath(path)) for path in (*tars, *dict(catalog.lists)))
    return any(folder == dest and is_reserved(name) for folder, name in paths)


def _lies_inside(catalog: Catalog, dest: str) -> bool:
    inside = os.path.join(dest, "")
    for index, container in enumerate(catalog.containers):
        path = os.path.join(os.path.realpath(container.path), "")
        if path.startswith(inside):
            return True
        if container.kind == "folder" and inside.startswith(path):
            prefix = os.fsencode(inside[len(path) :])
            if any(_any_starts_with(samples, index, prefix) for samples in catalog.samples.windows()):
                return True
    return False


def _any_starts_with(samples: Samples, container: int, prefix: bytes) -> bool:
    names = samples.names[(samples.members["container"] == container) & (samples.names.sizes > len(prefix))]
    starts = names.offsets
    for place, byte in enumerate(prefix):
        starts = starts[names.buffer[starts + place] == byte]
    return len(starts) > 0
