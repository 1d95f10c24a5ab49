"""The cache of remote bytes."""

import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import gdsio
from gdsio.options import Storage
from gdsio.storage.remote import cache, reads
from gdsio.storage.remote.errors import RemoteError
from tests.outputs import write_tar
from tests.remote.datasets import make, noise, open_reader, publish, read, samples_of, write_index

BLOCK, LIMIT = 64 << 10, 1 << 20


@pytest.fixture
def folder(tmp_path, monkeypatch):
    for module in (cache, reads):
        monkeypatch.setattr(module, "BLOCK_BYTES", BLOCK)
    return tmp_path / "cache"


def blocks(folder):
    return sorted(folder.glob("gdsio-blocks/*/*"))


def served(web, name, count):
    tar = write_index(write_tar(web.folder / name, noise(count, 20_000)))
    return f"{web.endpoint}/{name}", tar


@pytest.mark.parametrize("name", ["indexed.tar", "mixed.zip", "plain.parquet", "classes"])
def test_the_second_epoch_is_local(bucket, proxy, tmp_path, name):
    path, url = publish(bucket, tmp_path / "d", name)
    with open_reader(url, shuffle=True, storage_options=proxy.options, cache=tmp_path / "c") as far:
        first = samples_of(far)
        proxy.forget()
        with open_reader(path, shuffle=True) as local:
            assert [first, samples_of(far)] == [samples_of(local), samples_of(local)]
        assert not proxy.requests


def test_ranks_download_each_block_once(web, folder):
    url, tar = served(web, "a.tar", 60)
    started = threading.Barrier(3)

    def rank(number, source=url):
        started.wait() if source == url else None
        return read(source, shuffle=True, rank=number, world_size=3, cache=folder)

    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(rank, range(3))) == [rank(number, tar) for number in range(3)]
    assert 60 * 20_000 < sum(web.sizes) < 1.1 * tar.stat().st_size


def test_a_block_that_arrives_while_another_rank_claims_it_is_stored_once(web, folder, monkeypatch):
    url, exists = served(web, "a.tar", 30)[0], os.path.exists

    def slow_to_see_a_download(path):
        if (found := exists(path)) and str(path).endswith(".part"):
            time.sleep(0.02)
        return found

    monkeypatch.setattr(os.path, "exists", slow_to_see_a_download)
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda _: read(url, cache=folder), range(3)))
    assert {path.suffix for path in blocks(folder)} == {""}


def test_a_full_cache_keeps_what_it_has_until_another_run_needs_the_room(web, folder):
    (url, tar), (other_url, other) = served(web, "a.tar", 100), served(web, "b.tar", 30)
    options = {"cache": folder, "cache_size": LIMIT, "batch_size": 1, "prefetch": 2}
    folder.mkdir()
    (folder / "mine").write_text("kept")
    with open_reader(url, **options) as reader:
        expected = read(tar)[0]
        assert samples_of(reader) == expected
        held = blocks(folder)
        web.forget()
        assert samples_of(reader) == expected and blocks(folder) == held
        assert sum(web.sizes) < tar.stat().st_size - 0.8 * LIMIT
    assert 0.9 * LIMIT < sum(map(os.path.getsize, held)) <= LIMIT
    with open_reader(other_url, **options) as reader:
        samples_of(reader)
        web.forget()
        assert samples_of(reader) == read(other)[0] and not web.requests
    assert sum(map(os.path.getsize, blocks(folder))) <= LIMIT and (folder / "mine").read_text() == "kept"


def test_a_replaced_object_and_spoilt_blocks_are_fetched_again(web, folder):
    url, tar = served(web, "a.tar", 10)
    read(url, cache=folder)
    write_tar(tar, {name: data[::-1] for name, data in noise(10, 20_000).items()})
    assert read(url, cache=folder) == read(tar)
    for number, path in enumerate(blocks(folder)):
        if number % 2:
            os.truncate(path, 100)
        else:  # as a killed process leaves it
            path.write_bytes(bytes(path.stat().st_size))
            path.rename(f"{path}.part")
    assert read(url, cache=folder) == read(tar)
    (folder / "gdsio-blocks/usage").unlink()
    assert read(served(web, "b.tar", 3)[0], cache=folder)[0]


@pytest.mark.parametrize("other", ["has no version", "has another query"])
def test_an_object_that_only_looks_the_same_is_not_served_from_the_cache(web, folder, other):
    answer, path = web.answer, web.folder / "a.jpg"

    def with_no_version(request):
        reply = answer(request)
        return reply._replace(headers={k: v for k, v in reply.headers.items() if k == "content-range"})

    web.answer = with_no_version if other == "has no version" else answer
    for data in ("one", "two"):
        path.write_text(data)
        os.utime(path, (1, 1))
        url = f"{web.endpoint}/a.jpg" + f"?id={data}" * (other == "has another query")
        assert read(url, cache=folder)[0][0][1] == data.encode()


def test_a_failed_download_leaves_no_block(bucket, proxy, tmp_path):
    path, url = publish(bucket, tmp_path / "d", "classes")
    with open_reader(url, storage_options=proxy.options | {"max_retries": 0}, cache=tmp_path / "c") as reader:
        proxy.fail("cut")
        with pytest.raises(RemoteError):
            list(reader)
    assert read(url, storage_options=bucket.options, cache=tmp_path / "c") == read(path)


def test_a_full_disk_only_stops_the_caching(web, folder, monkeypatch):
    def full(_):
        raise OSError(28, "No space left on device")

    url, tar = served(web, "a.tar", 5)
    monkeypatch.setattr(os, "fdatasync", full)
    assert read(url, cache=folder) == read(tar)


def test_wrong_cache_options_are_refused(web):
    path = make(web.folder, "plain.tar")
    with pytest.raises(gdsio.UsageError, match="cannot be the cache: Not a directory"):
        read(f"{web.endpoint}/plain.tar", cache=path)
    for options, cause in (
        ({"cache_size": "1GB"}, "needs cache"),
        ({"cache": "c", "cache_size": 50}, "from 1MiB"),
    ):
        with pytest.raises(gdsio.UsageError, match=cause):
            Storage(**options)
    sizes = [Storage(cache="c", cache_size=size).cache_size for size in ("2GB", "1.5 GiB", "3m", 1e7)]
    assert sizes == [2 * 10**9, 3 << 29, 3 * 10**6, 10**7]
