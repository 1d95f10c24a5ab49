"""Reading with shuffle="blocks". Windows are scaled down, so that small sets have several."""

import json
import logging
import os
import pickle
import random
import time
import weakref

import numpy as np
import pytest

import gdsio
from gdsio._util.columns import Spans
from gdsio.loading import advice, blocks
from gdsio.pipeline import windows
from gdsio.sources.tar.reader import TarReader
from gdsio.storage.gds_probe import probe
from gdsio.storage.local import gpu_reads
from tests.loading.sets import AUGMENTED, SMALL, assert_numbered, in_fork, labels_of, numbered, running
from tests.outputs import on_host, write_files, write_tar
from tests.sources.zip.build import patch, write_zip

CPU = {"device": "cpu", "workers": 1}
BYTES = {"shuffle": "blocks", "decode": False, **CPU}
COUNT, WINDOW = 360, 1 << 20
IMAGES = {f"{n:03}": random.Random(n).randbytes(20_000 + n % 7 * 1000) for n in range(COUNT)}
FILES = {f"{key}.jpg": data for key, data in IMAGES.items()}


@pytest.fixture(autouse=True)
def small_windows(monkeypatch):
    """Blocks of about 11 of `IMAGES`, four to a window."""
    monkeypatch.setattr(blocks, "WINDOW_BYTES", WINDOW)
    monkeypatch.setattr(blocks, "BLOCKS_PER_WINDOW", 4)


@pytest.fixture
def tiny_windows(monkeypatch):
    """Blocks of two tiny JPEGs."""
    monkeypatch.setattr(blocks, "WINDOW_BYTES", 32 << 10)
    monkeypatch.setattr(blocks, "LEAST_BLOCK_BYTES", 8 << 10)


@pytest.fixture(scope="module")
def tar(tmp_path_factory):
    return write_tar(tmp_path_factory.mktemp("blocks") / "data.tar", FILES)


@pytest.fixture
def reads(monkeypatch):
    """The size of each read from a file."""
    sizes, preadv = [], os.preadv
    monkeypatch.setattr(os, "preadv", lambda *given: sizes.append(size := preadv(*given)) or size)
    return sizes


def write_source(kind, folder):
    if kind in ("plain", "snappy"):
        from tests.sources.parquet import files

        layout = (files.SNAPPY if kind == "snappy" else files.PLAIN) | {"write_batch_size": 8}
        columns = {"image": files.images(list(FILES.values()), list(FILES)), "label": [7] * COUNT}
        return files.write(folder / "data.parquet", columns, row_group_size=100, **layout)
    if kind in ("stored", "deflated"):
        return write_zip(folder / "data.zip", dict(random.Random(0).sample(list(FILES.items()), COUNT)), kind)
    return write_tar(folder / f"data.{kind}", FILES, "w:gz" if kind == "tgz" else "w")


def keys_of(batches):
    return [key for batch in batches for key in batch.keys]


@pytest.mark.parametrize("kind", ["tar", "tgz", "stored", "deflated", "plain", "snappy"])
def test_ranks_read_every_byte_once_in_long_reads(kind, tmp_path, reads):
    source, found = write_source(kind, tmp_path), []
    readers = [gdsio.Reader(source, 16, rank=rank, world_size=3, **BYTES) for rank in range(3)]
    reads.clear()
    for reader in readers:
        with reader:
            found += [
                pair for batch in reader for pair in zip(batch.keys, map(bytes, batch.images), strict=True)
            ]
    assert sorted(found) == sorted(IMAGES.items()) and found != sorted(found)
    assert 1 <= sum(reads) / sum(map(len, IMAGES.values())) < 1.05 and len(reads) < COUNT / 7


@pytest.mark.parametrize("kind", ["tar", "stored", "deflated", "plain"])
def test_ranks_fetch_every_byte_once_in_long_requests(kind, web, caplog):
    url, found = f"{web.endpoint}/{write_source(kind, web.folder).name}", []
    readers = [gdsio.Reader(url, 16, rank=rank, world_size=3, **BYTES) for rank in range(3)]
    web.forget()
    for reader in readers:
        with reader:
            found += [pair for b in reader for pair in zip(b.keys, map(bytes, b.images), strict=True)]
    assert sorted(found) == sorted(IMAGES.items())
    assert 1 <= sum(web.sizes) / sum(map(len, IMAGES.values())) < 1.05 and len(web.sizes) < COUNT / 7
    advice._suggest_once.cache_clear()
    for _ in range(2):
        gdsio.Reader(url, shuffle=True)
    assert caplog.text.count('shuffle="blocks"') == 1


def test_a_read_function_may_return_more_than_it_was_asked_for(tar, monkeypatch):
    locate = TarReader.locate

    def read(ranges):
        return Spans(np.fromfile(tar, np.uint8), ranges.offsets, ranges.sizes), {}

    def located(*given):
        files, *rest = locate(*given)
        return [file._replace(read=read) for file in files], *rest

    monkeypatch.setattr(TarReader, "locate", located)
    with gdsio.Reader(tar, 16, **BYTES) as reader:
        found = {key: bytes(data) for b in reader for key, data in zip(b.keys, b.images, strict=True)}
    assert found == IMAGES


def test_two_windows_are_held_and_the_next_is_read_meanwhile(tar, monkeypatch):
    buffers, read = [], windows.WindowReader._finish

    def recorded(*given):
        window = read(*given)
        buffers.append(weakref.ref(window.batch.members.buffer))
        return window

    def held():
        return sum({id(each): each.nbytes for ref in buffers if (each := ref()) is not None}.values())

    monkeypatch.setattr(windows.WindowReader, "_finish", recorded)
    with gdsio.Reader(tar, 4, prefetch=0, **BYTES) as reader:
        next(batches := iter(reader))
        deadline = time.monotonic() + 30
        while len(buffers) < 2 and time.monotonic() < deadline:
            time.sleep(0.01)
        assert len(buffers) == 2
        assert max(held() for _ in batches) < 3 * WINDOW
        assert len(buffers) > 6 and held() == 0


def test_pixels_are_those_of_a_full_shuffle(shard, backend, tiny_windows):
    def read(shuffle):
        with gdsio.Reader(shard, 5, shuffle=shuffle, **AUGMENTED, **backend) as reader:
            reader.set_epoch(3)
            rows = [
                zip(b.indices, b.keys, b.labels, b.fields, on_host(b.images), strict=True) for b in reader
            ]
        return {number: (*rest, image.tolist()) for own in rows for number, *rest, image in own}

    assert read("blocks") == read(True)


@pytest.mark.parametrize("last_batch", ["keep", "drop", "pad"])
@pytest.mark.parametrize("batch_size", [7, 100])  # the second takes several windows
def test_batch_counts_are_those_of_a_full_shuffle(tar, last_batch, batch_size):
    real = []
    for rank in range(7 if batch_size == 7 else 2):
        ranks = {"rank": rank, "world_size": 7 if batch_size == 7 else 2, "last_batch": last_batch}
        with gdsio.Reader(tar, batch_size, **ranks, **BYTES) as reader:
            batches = list(reader)
        with gdsio.Reader(tar, batch_size, **ranks, **BYTES | {"shuffle": True}) as full:
            assert [b.padded.tolist() for b in batches] == [b.padded.tolist() for b in full]
        assert len(batches) == len(reader)
        assert all(list(map(bytes, b.images)) == [IMAGES[key] for key in b.keys] for b in batches)
        real += [number for batch in batches for number in batch.indices[~batch.padded]]
    assert len(set(real)) == len(real) and (len(real) == COUNT or last_batch == "drop")


@pytest.mark.parametrize("taken", [1, 5, 11, 12])
def test_a_resume_is_exact_and_reads_no_finished_window(tar, taken, reads):
    options = {"rank": 1, "world_size": 2, "last_batch": "pad", **BYTES}
    with gdsio.Reader(tar, 16, **options) as reader, gdsio.Reader(tar, 16, **options) as resumed:
        reader.set_epoch(4)
        batches = iter(reader)
        for _ in range(taken):
            next(batches)
        state, rest = json.loads(json.dumps(reader.state_dict())), keys_of(batches)
        resumed.load_state_dict(state)
        assert resumed.state_dict() == state and state["version"] == 2
        reads.clear()
        assert keys_of(resumed) == rest and sum(reads) < 24_000 * len(rest) + 1.5 * WINDOW
        assert keys_of(resumed) == keys_of(reader)


def test_other_ranks_batches_or_files_fit_only_between_epochs(tar, tmp_path):
    with gdsio.Reader(tar, 16, world_size=2, last_batch="drop", **BYTES) as reader:
        states = [reader.state_dict(), *(reader.state_dict() for _ in reader), reader.state_dict()]
    resized = write_tar(tmp_path / "resized.tar", {name: data[:9000] for name, data in FILES.items()})
    others = {"world_size is 2, not 3": (tar, 16, 3), "batch_size is 16, not 8": (tar, 8, 2)}
    for cause, (source, batch_size, world_size) in (others | {"other sizes": (resized, 16, 2)}).items():
        with gdsio.Reader(source, batch_size, world_size=world_size, **BYTES) as other:
            with pytest.raises(gdsio.UsageError, match=f"middle of an epoch.*{cause}"):
                other.load_state_dict(states[3])
            for state, samples in zip([states[0], *states[-2:]], [1, 0, 1], strict=True):
                other.load_state_dict(state)
                assert len(keys_of(other)) == samples * COUNT // world_size
    with pytest.raises(gdsio.UsageError, match="not a multiple"):
        reader.load_state_dict(states[3] | {"position": 33})
    full = gdsio.Reader(tar, shuffle=True)
    assert " ".join(full.state_dict()) == "version epoch position samples keys_digest seed shuffle"
    for loader, state in ((full, states[0]), (reader, full.state_dict())):
        with pytest.raises(gdsio.UsageError, match="its shuffle is"):
            loader.load_state_dict(state)


def test_a_loader_checks_the_world_size_once_it_has_one(shard, torch, quick, monkeypatch, tiny_windows):
    options = {"shuffle": "blocks", **SMALL, **quick}
    with gdsio.torch.Loader(shard, 3, world_size=2, **options) as loader:
        next(batches := iter(loader))
        state, rest = loader.state_dict(), [labels.tolist() for _, labels in batches]
    with gdsio.torch.Loader(shard, 3, **options) as loader:
        loader.load_state_dict(state)
        with pytest.raises(gdsio.UsageError, match="world_size is 2, not 1"):
            next(iter(loader))
        for name, value in {"is_initialized": True, "get_world_size": 2, "get_rank": 0}.items():
            monkeypatch.setattr(torch.distributed, name, lambda value=value: value)
        assert [labels.tolist() for _, labels in loader] == rest


def test_bad_images_and_checksums_are_rejects(tmp_path, backend, tiny_windows):
    files = numbered(16, bad=[3, 4])
    source = write_zip(tmp_path / "data.zip", files)
    for name in ("6.jpg", "9.cls"):
        stored = write_zip(
            tmp_path / f"{name}.zip",
            {f"x{name[0]}{own[1:]}": files[own] for own in files if own[:2] == name[:2]},
            "stored",
        )
        patch(stored, f"x{name}", "data", 0, b"7")
    with gdsio.Reader([source, tmp_path / "?.*.zip"], 5, shuffle="blocks", **SMALL, **backend) as reader:
        batches = list(reader)
    assert sorted(labels_of(batches)) == [number for number in range(16) if number not in (3, 4)]
    for batch in batches:
        assert_numbered(batch.images, batch.labels, backend)
    reasons = {reject.member: reject.reason for reject in reader.rejects}
    assert sorted(reasons) == ["3.jpg", "4.jpg", "x6.jpg", "x9.jpg"]
    assert "checksum" in reasons["x6.jpg"] and "sidecars" in reasons["x9.jpg"]


def test_loose_files_a_list_and_worker_processes(tmp_path, real_workers, tiny_windows):
    files = {name: data for name, data in numbered(40).items() if name.endswith("jpg")}
    rows = "".join(f"{number}.jpg,{number},photo {number}\n" for number in range(40))
    write_files(tmp_path, files | {"list.csv": f"path,label,caption\n{rows}".encode()})
    with gdsio.Reader(tmp_path / "list.csv", 6, shuffle="blocks", **SMALL, **CPU) as reader:
        (tmp_path / "7.jpg").unlink()
        batches = list(reader)
    assert [reject.code for reject in reader.rejects] == ["missing"] and len(labels_of(batches)) == 39
    for batch in batches:
        assert_numbered(batch.images, batch.labels, {})
        assert [own["txt"] for own in batch.fields] == [b"photo %d" % label for label in batch.labels]


@pytest.mark.parametrize("memory", ["host", "gpu"])
def test_undecoded_bytes_stay_the_callers(tmp_path, resident, memory, tiny_windows):
    source = write_zip(tmp_path / "data.zip", files := numbered(30), "stored")
    with gdsio.Reader(
        source, 4, shuffle="blocks", decode=False, memory=memory, prefetch=1, **resident
    ) as reader:
        batches = list(reader)
    assert isinstance(batches[0].images[0], np.ndarray) == (memory == "host")
    found = {
        label: on_host(data).tobytes()
        for b in batches
        for label, data in zip(b.labels, b.images, strict=True)
    }
    assert found == {number: files[f"{number}.jpg"] for number in range(30)}


def test_windows_go_through_cufile_straight_to_the_gpu(tmp_path, cuda, monkeypatch):
    if cuda:
        pytest.skip("the emulator stands in for cuFile; test_real_gpu.py has the real one")
    monkeypatch.setattr(probe, "probe_route", lambda *_, **__: probe.ProbeResult(True, ""))
    monkeypatch.setattr(gpu_reads, "LARGE_BYTES", 50_000)
    files = {name: data + bytes(20_000 * name.endswith("jpg")) for name, data in numbered(120, (8,)).items()}
    for number in range(4):
        write_tar(tmp_path / f"{number}.tar", dict(list(files.items())[60 * number : 60 * number + 60]))
    options = {"shuffle": "blocks", "device": "cuda", "codec": "resident", "workers": 1}
    with gdsio.Reader(tmp_path, 7, io="compat", **SMALL, **options) as reader:
        expected = labels_of(reader)
    with gdsio.Reader(tmp_path, 7, io="cufile", **SMALL, **options) as reader:
        batches = list(reader)
    assert labels_of(batches) == expected and len(expected) == 119
    assert reader.stats["read_route"] == "cufile"
    for batch in batches:
        assert_numbered(batch.images, batch.labels, options)
    with monkeypatch.context() as patch:
        patch.setattr("tests.emulator.cupy.TOTAL_MEMORY", 8 << 30)
        with gdsio.Reader(tmp_path, 7, io="cufile", **SMALL, **options) as reader:
            assert labels_of(reader) == expected and reader.stats["read_route"] == "compat"
    with gdsio.Reader(tmp_path, 7, io="cufile", decode=False, memory="gpu", **options) as reader:
        found = [
            (key, image) for batch in reader for key, image in zip(batch.keys, batch.images, strict=True)
        ]
    assert len(found) == 120 and all(on_host(image).tobytes() == files[f"{key}.jpg"] for key, image in found)


def test_a_failing_disk_is_an_error_and_nothing_is_left_running(tar, monkeypatch):
    def fail(*_):
        raise OSError(5, "Input/output error")

    before = running()
    with gdsio.Reader(tar, 4, **BYTES) as reader:
        next(iter(reader))
        assert running() == before
        monkeypatch.setattr(os, "preadv", fail)
        with pytest.raises(gdsio.MachineError, match=r"data\.tar: Input/output"):
            list(reader)
        assert running() == before


def test_a_forked_or_pickled_reader_gives_the_same_order(tar):
    with gdsio.Reader(tar, 16, **BYTES) as reader:
        list(reader)
        copy, forked = pickle.loads(pickle.dumps(reader)), in_fork(lambda: keys_of(reader))
        with copy:
            assert keys_of(copy) == forked == keys_of(reader)


def test_the_log_suggests_blocks_once_where_reads_miss_the_cache(tar, tmp_path, monkeypatch, caplog):
    def suggestions(source, shuffle):
        caplog.clear()
        gdsio.Reader(source, shuffle=shuffle)
        return [record.levelname for record in caplog.records if "blocks" in record.message]

    caplog.set_level(logging.INFO, "gdsio")
    advice._suggest_once.cache_clear()
    packed = write_tar(tmp_path / "data.tgz", numbered(2), "w:gz")
    assert not suggestions(tar, True)
    monkeypatch.setattr(advice, "_memory_bytes", lambda: 100)
    assert not suggestions(tar, False) and not suggestions(tar, "blocks")
    assert [suggestions(each, True) for each in (tar, packed, packed)] == [["INFO"], ["WARNING"], []]


def test_any_other_word_is_refused(tar):
    with pytest.raises(gdsio.UsageError, match="""shuffle must be true, false or "blocks", not 'block'"""):
        gdsio.Reader(tar, shuffle="block")
