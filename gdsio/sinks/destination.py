"""A destination folder and its record, which say at every moment what has been written.

    .gdsio/plan/job.json    what the job is; it appears with the rest of plan/ in one rename
    .gdsio/done/N/          unit N is finished; it appears with the unit's files in one rename
    .gdsio/runs/            partial files, a folder per process
    .gdsio/written/         the names of loose output files
    .gdsio/finished         every unit is done, and the indexes are written

A unit's shard is moved out of done/N after that rename, by whoever comes by. So a crash or a second job
can cost work, but cannot mix the files of two attempts.
"""

import contextlib
import fnmatch
import itertools
import json
import os
import shutil
import uuid
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from gdsio.errors import Reject, UnavailableError, UsageError
from gdsio.sinks import indexes, shards
from gdsio.sinks.files import remove_journalled
from gdsio.sinks.presence import Presence
from gdsio.storage.durable import disk_errors, publish, replace_file, sync, write_synced

FORMAT_VERSION = 1
REJECTS, CLASSES = "rejects.jsonl", "classes.txt"
_SUMMARIES = (indexes.WIDS_INDEX, REJECTS, CLASSES)


class UnitResult(NamedTuple):
    converted: int
    rejected: int
    shard_size: int  # 0 where there is no shard


def reject_lines(rejects: Iterable[Reject]) -> bytes:
    return "".join(json.dumps(reject.to_dict()) + "\n" for reject in rejects).encode()


class Destination:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(os.path.abspath(path))
        if self.path.exists() and not self.path.is_dir():
            raise UsageError(f"the destination {self.path} is a file, not a folder")
        self.record = self.path / ".gdsio"
        self.plan, self.runs = self.record / "plan", self.record / "runs"
        self._done, self._written = self.record / "done", self.record / "written"
        self._finished, self._discarded = self.record / "finished", self.record / "discarded"

    @contextlib.contextmanager
    def attend(self, *, alone: bool) -> Iterator[Presence]:
        """Work here, with failed writes reported as such. A start that fails leaves nothing behind."""
        made = [folder for folder in (self.runs, self.record, self.path) if not folder.exists()]
        with disk_errors(self.path):
            presence = Presence(self.runs)
            try:
                if (others := presence.earlier_runs()) and alone:
                    raise UnavailableError(f"another gdsio is writing to {self.path}: {others[0]}")
                self._resume_discarding()
                yield presence
            finally:
                presence.leave()
                with contextlib.suppress(OSError):
                    for folder in () if self.plan.exists() else made:
                        folder.rmdir()

    def job(self) -> dict[str, Any] | None:
        """The job that this folder belongs to, if any."""
        try:
            job = dict(json.loads((self.plan / "job.json").read_bytes()))
            version = job["format_version"]
        except FileNotFoundError:
            return None
        except (ValueError, KeyError, TypeError) as error:
            raise UsageError(f"{self.plan / 'job.json'} is damaged; use overwrite to start again") from error
        if version != FORMAT_VERSION:
            raise UsageError(
                f"{self.path} was written by a newer gdsio (record format {version}); upgrade gdsio"
            )
        return job

    def begin(self, stage: Path, job: dict[str, Any]) -> None:
        """Make `stage`, with `job` added, the plan, unless another process got there first."""
        write_synced(
            stage / "job.json", [json.dumps({"format_version": FORMAT_VERSION, **job}, indent=1).encode()]
        )
        self._done.mkdir(exist_ok=True)
        self._written.mkdir(exist_ok=True)
        publish(stage, self.plan)

    def refuse_foreign(self, names: Iterable[bytes] = ()) -> None:
        """Refuse to start a job that would replace something that gdsio did not write."""
        present = sorted(set(os.listdir(self.path)) - {self.record.name})
        ours = [name for name in present if name in _SUMMARIES or fnmatch.fnmatch(name, "shard-[0-9]*.*")]
        if present and not self.plan.exists():
            self.refuse_existing(itertools.chain(map(os.fsencode, ours), names))

    def refuse_existing(self, names: Iterable[bytes]) -> None:
        folder = os.fsencode(os.path.join(self.path, ""))
        for name in names:
            if os.path.lexists(folder + name):
                path = self.path / os.fsdecode(name)
                raise UsageError(
                    f"{path} is in the way, and this job did not write it; choose another folder"
                )

    def remember(self, name: str, value: dict[str, str], run: Path) -> dict[str, str]:
        """The first value that any run stored under `name`."""
        if not (self.plan / name).exists():
            write_synced((stage := self.stage(run)) / "value.json", [json.dumps(value).encode()])
            publish(stage, self.plan / name)
        return dict(json.loads((self.plan / name / "value.json").read_bytes()))

    def stage(self, run: Path) -> Path:
        (stage := run / uuid.uuid4().hex).mkdir()
        return stage

    def journal(self, stage: Path) -> Path:
        return self._written / f"{stage.parent.name}-{stage.name}"

    def commit(self, unit: int, stage: Path, result: UnitResult) -> None:
        write_synced(stage / "result.json", [json.dumps(result._asdict()).encode()])
        if (stage / REJECTS).exists():
            sync(stage / REJECTS)
        if not publish(stage, self._done / str(unit)):
            shutil.rmtree(stage)
        self._move_out(unit)

    def _move_out(self, unit: int) -> None:
        for suffix in shards.SUFFIXES:
            with contextlib.suppress(FileNotFoundError):
                shards.staged(self._done / str(unit), suffix).replace(
                    self.path / shards.shard_name(unit, suffix)
                )

    def done_units(self) -> set[int]:
        return set(map(int, filter(str.isdigit, os.listdir(self._done))))

    def is_done(self, unit: int) -> bool:
        return (self._done / str(unit)).exists()

    def result(self, unit: int) -> UnitResult:
        with open(f"{self._done}/{unit}/result.json", "rb") as file:
            return UnitResult(**json.loads(file.read()))

    def recover(self, units: Iterable[int], run: Path) -> dict[int, UnitResult]:
        """The results of those of `units` that are done. One whose shard was lost since is no longer done."""
        present, results = set(os.listdir(self.path)), {}
        for unit in sorted(self.done_units().intersection(units)):
            result = self.result(unit)
            if result.shard_size and not self._is_whole(unit, result, present):
                self._move_out(unit)
                if not self._is_whole(unit, result, None):
                    self._unfinish()
                    (self._done / str(unit)).rename(self.stage(run))
                    continue
            results[unit] = result
        return results

    def _is_whole(self, unit: int, result: UnitResult, present: set[str] | None) -> bool:
        names = [shards.shard_name(unit, suffix) for suffix in shards.SUFFIXES]
        exists = (lambda name: (self.path / name).exists()) if present is None else present.__contains__
        return all(map(exists, names)) and os.stat(f"{self.path}/{names[-1]}").st_size == result.shard_size

    def is_finished(self, to: str) -> bool:
        summaries = (REJECTS, indexes.WIDS_INDEX) if to == "shards" else (REJECTS,)
        return self._finished.exists() and all((self.path / name).exists() for name in summaries)

    def finish(
        self,
        results: dict[int, UnitResult],
        to: str,
        rejects: Iterable[Reject],
        classes: Iterable[str],
        run: Path,
    ) -> None:
        """Write the files that speak for the whole job. `rejects` are those that belong to no unit."""
        replace_file(self.path / REJECTS, self._reject_lines(results, rejects), run)
        if names := "".join(name + "\n" for name in classes):
            replace_file(self.path / CLASSES, [os.fsencode(names)], run)
        if to == "shards":
            listed = (
                (shards.shard_name(unit, ".tar"), result.converted, result.shard_size)
                for unit, result in sorted(results.items())
                if result.shard_size
            )
            replace_file(self.path / indexes.WIDS_INDEX, [indexes.wids_index(listed)], run)
        replace_file(self._finished, [], run)

    def _reject_lines(self, results: dict[int, UnitResult], rejects: Iterable[Reject]) -> Iterator[bytes]:
        yield reject_lines(rejects)
        for unit in sorted(unit for unit, result in results.items() if result.rejected):
            with (self._done / str(unit) / REJECTS).open("rb") as lines:
                yield from lines

    def _unfinish(self) -> None:
        (self.path / indexes.WIDS_INDEX).unlink(missing_ok=True)
        self._finished.unlink(missing_ok=True)

    def discard(self) -> None:
        """Remove what gdsio wrote here, and nothing else."""
        if self.plan.exists():
            self._unfinish()
            self.plan.rename(self._discarded)
        self._resume_discarding()

    def _resume_discarding(self) -> None:
        if not self._discarded.exists():
            return
        for unit in self.done_units() if self._done.exists() else ():
            for suffix in reversed(shards.SUFFIXES):
                (self.path / shards.shard_name(unit, suffix)).unlink(missing_ok=True)
        for journal in self._written.glob("*"):
            remove_journalled(journal, self.path)
        for name in _SUMMARIES:
            (self.path / name).unlink(missing_ok=True)
        for folder in (self._done, self._written, self._discarded):
            if folder.exists():
                shutil.rmtree(folder)
