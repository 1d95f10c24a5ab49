"""A disk that goes away is the machine's fault, however its files were reached."""

import multiprocessing
import os
import shutil
import time

import pytest

import gdsio
from gdsio.pipeline.catalog_reader import CatalogReader
from gdsio.sources.source import Listing
from gdsio.storage.local import mounts
from tests.job.jobs import convert, image
from tests.outputs import write_files, write_tar

KINDS = [
    "list",
    "linked folder",
    "linked file",
    "linked tar",
    "linked tgz",
    "mount inside",
    "field",
    "parquet",
]


class Disk:
    """A folder with a line in a made-up table of mounts."""

    def __init__(self, point, table):
        self.point, self._table, self._away = point, table, table.with_name("away")
        write_files(point, {"dog/b.jpg": image(1), "masks/cat/a.txt": b"a"})
        (point / "tars").mkdir()
        for name, mode in {"c.tar": "w", "c.tgz": "w:gz"}.items():
            write_tar(point / "tars" / name, {"c.jpg": image(2)}, mode)
        self._list("/", point)

    def _list(self, *points):
        escaped = (str(point).replace(" ", "\\040") for point in points)
        self._table.write_text("".join(f"1 1 8:1 / {point} rw - xfs /dev/sda rw\n" for point in escaped))

    def unmount(self, leaving=None):
        if not self._away.exists():
            self.point.rename(self._away)
            self.point.mkdir()
            write_files(self.point, leaving or {})
            self._list("/")

    def mount(self):
        shutil.rmtree(self.point)
        self._away.rename(self.point)
        self._list("/", self.point)


@pytest.fixture
def make(tmp_path, monkeypatch):
    """The disk, and a source and options of some kind that use it and another."""
    monkeypatch.setattr(multiprocessing.current_process(), "daemon", True)  # so no worker has to start
    monkeypatch.setattr(mounts, "TABLE", str(table := tmp_path / "mountinfo"))

    def make(kind):
        root = write_files(tmp_path / "in", {"cat/a.jpg": image(0)})
        disk = Disk((root if kind == "mount inside" else tmp_path) / "a disk", table)
        paths = [str(root / "cat/a.jpg"), str(disk.point / "dog/b.jpg")]
        links = {"folder": "dog", "file": "dog/b.jpg", "tar": "tars/c.tar", "tgz": "tars/c.tgz"}
        if target := links.get(kind.removeprefix("linked ")):
            (link := root / target).parent.mkdir(exist_ok=True)
            link.symlink_to(disk.point / target)
        elif kind == "list":
            return disk, write_files(tmp_path, {"l.txt": "\n".join(paths).encode()}) / "l.txt", {}
        elif kind == "field":
            (masks := tmp_path / "masks").mkdir()
            (masks / "cat").symlink_to(disk.point / "masks/cat")
            return disk, root, {"field": {"note.txt": str(masks)}}
        elif kind == "parquet":
            pa, pq = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
            images = pa.array(
                [{"path": path} for path in paths], pa.struct({"bytes": pa.binary(), "path": pa.string()})
            )
            pq.write_table(pa.table({"image": images}), tmp_path / "rows.parquet")
            return disk, tmp_path / "rows.parquet", {}
        return disk, root, {}

    return make


def before(monkeypatch, owner, name, action):
    method = getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *arguments, **named: (action(), method(*arguments, **named))[1])


def as_in_the_next_process(monkeypatch):
    monkeypatch.setattr(mounts, "_STARTED", time.time())


@pytest.mark.parametrize("kind", KINDS)
def test_inspect_fails(make, monkeypatch, kind):
    disk, source, options = make(kind)
    before(monkeypatch, CatalogReader, "schedule", lambda: disk.unmount({"stray": b""}))
    with pytest.raises(gdsio.MachineError, match=r"cannot read .*a disk was unmounted"):
        gdsio.inspect(source, workers=1, **options)


@pytest.mark.parametrize("kind", KINDS)
def test_a_job_fails_until_the_disk_is_back(make, monkeypatch, tmp_path, kind):
    disk, source, options = make(kind)
    with monkeypatch.context() as patch, pytest.raises(gdsio.MachineError, match="a disk was unmounted"):
        before(patch, CatalogReader, "batches", disk.unmount)
        convert(source, tmp_path / "out", **options)
    as_in_the_next_process(monkeypatch)
    os.utime(tmp_path / "out/.gdsio/plan/units.json", (time.time(),) * 2)  # a real mount point is older
    with pytest.raises(gdsio.MachineError, match="not to be mounted"):
        convert(source, tmp_path / "out", part="0/1", **options)
    disk.mount()
    report = convert(source, tmp_path / "out", **options)
    assert (
        report.finished and report.converted + report.already_done == report.planned and not report.rejected
    )


@pytest.mark.parametrize("kind", ["list", "linked folder", "mount inside", "parquet"])
def test_a_listing_fails(make, monkeypatch, kind):
    disk, source, options = make(kind)
    before(monkeypatch, Listing, "list_now", disk.unmount)
    with pytest.raises(gdsio.MachineError, match="a disk was unmounted while"):
        gdsio.Reader(source, device="cpu", **options)


def test_a_deleted_folder_and_an_unused_disk_are_no_fault(make, monkeypatch, tmp_path):
    disk, source, _ = make("plain")
    write_files(source, {"dog/b.jpg": image(1), "eel/c.jpg": image(2)})
    before(monkeypatch, Listing, "list_now", disk.unmount)

    def delete(done, _):
        if not done:
            shutil.rmtree(source / "dog")
            (source / "eel/c.jpg").unlink()

    report = convert(source, tmp_path / "out", progress=delete)
    assert (report.converted, report.rejected) == (1, 2)


@pytest.mark.parametrize("kind", ["list", "linked folder", "linked file", "mount inside", "parquet"])
@pytest.mark.parametrize("removed", ["dog", "dog/b.jpg"])
def test_a_resume_rejects_what_was_deleted_since_the_listing(make, monkeypatch, tmp_path, kind, removed):
    disk, source, _ = make(kind)
    convert(source, tmp_path / "out", part="9/10")
    (shutil.rmtree if removed == "dog" else os.unlink)(disk.point / removed)
    as_in_the_next_process(monkeypatch)
    report = convert(source, tmp_path / "out", part="0/1")
    assert (report.finished, report.rejected) == (True, 1)


@pytest.mark.parametrize("kind", ["list", "linked folder", "linked file", "field"])
def test_a_resume_without_the_disk_fails_until_told_to_go_on(make, monkeypatch, tmp_path, kind):
    disk, source, options = make(kind)
    convert(source, tmp_path / "out", part="9/10", **options)
    disk.unmount({"stray": b""})
    as_in_the_next_process(monkeypatch)
    os.utime(tmp_path / "out/.gdsio/plan/units.json", (time.time(),) * 2)
    with pytest.raises(gdsio.MachineError, match=r"deleted from .*a disk, .* touch that folder"):
        convert(source, tmp_path / "out", part="0/1", **options)
    time.sleep(0.02)  # files are stamped by a coarser clock
    disk.point.touch()
    report = convert(source, tmp_path / "out", part="0/1", **options)
    assert (report.finished, report.rejected) == (True, 1)
