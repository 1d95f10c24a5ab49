"""Each kind of damage is named, once, and sound datasets raise no alarm."""

import json
import shutil

import pytest

import gdsio
from tests.inspection.datasets import JPEG, problems_of, shard
from tests.outputs import write_files, write_tar


def test_faults_inside_tars(tmp_path):
    cut = shard(tmp_path / "cut.tar")
    cut.write_bytes(cut.read_bytes()[:4000])
    write_tar(tmp_path / "split.tar", {"a.jpg": JPEG, "b.jpg": JPEG, "a.txt": b""})
    write_tar(tmp_path / "twin.tar", {"a.jpg": JPEG, "c.jpg": b"<html>"})
    shard(tmp_path / "old.tar").with_suffix(".idx").write_text("v1.2 1\njpg 512 5 x.jpg\n")
    found = gdsio.inspect(tmp_path)
    assert problems_of(found) == [
        ("cut tar", "cut.tar"),
        ("repeated keys", "twin.tar"),
        ("split samples", "split.tar"),
        ("stale index", "old.idx"),
        ("unreadable files", "twin.tar"),
    ]
    assert [reject.member for reject in found.rejects] == ["cut_1.jpg", "c.jpg"]


def test_nothing_but_a_cut_tar(tmp_path):
    (tar := tmp_path / "a.tar").write_bytes(shard(tar).read_bytes()[:700])
    found = gdsio.inspect(tar, decode=True, device="cpu", preview=tmp_path / "sheet.png")
    assert (found.samples, found.gpu_share, found.width, found.written) == (0, None, None, [])
    assert problems_of(found) == [("cut tar", "a.tar")]


def test_a_source_that_is_not_there_is_wrong_usage(tmp_path):
    with pytest.raises(gdsio.UsageError, match="nope: no such file"):
        gdsio.inspect(tmp_path / "nope")


@pytest.mark.parametrize(
    ("names", "lost"),
    [
        ("s-000.tar s-001.tar s-003.tar", "s-002.tar"),
        ("s-1.tar s-2.tar s-4.tar t-0.tar t-1.tar", "s-3.tar"),
        ("s-00-of-03.tar s-01-of-03.tar", "s-02-of-03.tar"),
        (" ".join(f"s-{number}.tar" for number in [*range(9), 10, 12]), "s-11.tar s-9.tar"),
        ("s-1-of-2.tar s-2-of-2.tar", ""),
        ("s-07.tar s-07.idx s-08.idx", "s-08.tar"),
        ("s-0.tar s-1.tar s-2.tar.gz s-3.tar", ""),
        ("2019.tar 2020.tar 2022.tar", ""),
        ("n01440764.tar n01443537.tar", ""),
        ("s-000.tar s-100.tar", ""),
    ],
)
def test_gaps(tmp_path, names, lost):
    for name in names.split():
        shard(tmp_path / name, mode="w:gz" if name.endswith("gz") else "w")
    missing = [name for kind, name in problems_of(gdsio.inspect(tmp_path)) if kind == "missing shard"]
    assert missing == lost.split()


def test_a_missing_shard_is_named_once_and_only_if_asked_about(tmp_path):
    tars = [shard(tmp_path / f"s-{number}.tar") for number in range(5)]
    gdsio.inspect(tmp_path, write_index=True)
    tars[2].unlink()
    for source in (tmp_path, tmp_path / "s-{0..4}.tar", tmp_path / "*.tar"):
        assert problems_of(gdsio.inspect(source)) == [("missing shard", "s-2.tar")]
    assert gdsio.inspect(tmp_path / "s-{0,1,3}.tar").problems == []


@pytest.mark.parametrize(("change", "detail"), [({"nsamples": 4}, "4 samples"), ({"filesize": 9}, "9 bytes")])
def test_a_wids_index_that_disagrees(tmp_path, change, detail):
    entry = {"url": "a.tar", "nsamples": 3, "filesize": shard(tmp_path / "a.tar").stat().st_size}
    index = {"wids_version": 1, "shardlist": [entry, {"url": "s3://elsewhere/b.tar", "nsamples": 1}]}
    (path := tmp_path / "shardindex.json").write_text(json.dumps(index))
    assert gdsio.inspect(tmp_path).problems == []
    entry |= change
    path.write_text(json.dumps(index))
    (problem,) = gdsio.inspect(tmp_path).problems
    assert (problem["kind"], problem["source"]) == ("stale index", str(path)) and detail in problem["detail"]


@pytest.mark.parametrize("text", ["", "[]", "{}", '{"shardlist": [1]}', '{"shardlist": [{"url": 1}]}'])
def test_a_damaged_wids_index_is_named_and_kept(tmp_path, text):
    shard(tmp_path / "a.tar")
    (path := tmp_path / "shardindex.json").write_text(text)
    found = gdsio.inspect(tmp_path, write_index=True)
    assert problems_of(found) == [("not indexed", path.name), ("stale index", path.name)]
    assert path.read_text() == text


def test_a_job_from_finished_to_unfinished(tmp_path):
    files = {"cat/a.jpg": JPEG, "cat/b.jpg": JPEG, "cat/c.jpg": b"bad", "dog/d.jpg": JPEG}
    source, dest = write_files(tmp_path / "in", files), tmp_path / "out"
    gdsio.convert(source, dest, shard_samples=1, device="cpu", workers=1)
    found = gdsio.inspect(dest, write_index=True)
    assert (found.shards, found.classes, found.problems, found.written) == (3, {"cat": 2, "dog": 1}, [], [])
    copy = shutil.copytree(dest, tmp_path / "copy", ignore=shutil.ignore_patterns(".gdsio"))
    assert gdsio.inspect(copy).problems == []

    (dest / "shard-000001.tar").unlink()
    assert problems_of(gdsio.inspect(dest)) == [("missing shard", "shard-000001.tar")]
    (dest / "shardindex.json").unlink()
    found = gdsio.inspect(dest, write_index=True)
    assert problems_of(found) == [("not indexed", "shardindex.json"), ("unfinished job", "out")]
    assert not (dest / "shardindex.json").exists()
