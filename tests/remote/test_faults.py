"""A fault of the store is retried or ends with an error. It never makes an image look bad."""

import itertools
import logging
import os
import re
import signal
import threading
import time

import pytest

import gdsio
from gdsio.storage.remote import parallel
from gdsio.storage.remote.errors import DeniedError, RemoteError
from tests.outputs import run_command, visible_files, write_files, write_tar
from tests.remote.datasets import (
    CPU,
    FILES,
    MEMBERS,
    layouts,
    make,
    noise,
    open_reader,
    publish,
    read,
    samples_of,
    write_index,
)
from tests.remote.minio import KEY, SECRET

QUICK = {"read_timeout": "300ms"}


@pytest.mark.parametrize("fault", [503, "cut", "slow", "short"])
def test_a_passing_fault_is_retried(bucket, proxy, tmp_path, fault):
    paths = [make(tmp_path / "d", name) for name in ("indexed.tar", "classes")]
    url, options = bucket.upload(tmp_path / "d"), proxy.options | (QUICK if fault == "slow" else {})
    matches = (r"\.tar", r"\.idx", r"cat/0.*jpg", "list-type")[: 3 if fault == "short" else 4]
    spoilt = [proxy.fail(fault, match=match, times=1) for match in matches]
    with open_reader([f"{url}/{path.name}" for path in paths], storage_options=options):
        spoilt.append(proxy.fail(fault, match=r"\.tar", skip=3, times=1))
    assert read([f"{url}/{path.name}" for path in paths], storage_options=options, prefetch=2) == read(paths)
    assert all(each.hits for each in spoilt)


@layouts
def test_a_failure_at_any_request_is_an_error_and_never_a_reject(bucket, proxy, tmp_path, name):
    path, url = publish(bucket, tmp_path / "d", name)
    options, expected = {"storage_options": proxy.options | {"max_retries": 0}, "batch_size": 99}, read(path)
    assert read(url, **options) == expected
    for number in range(min(len(proxy.requests), 14)):
        proxy.faults.clear()
        proxy.fail(503, skip=number, times=1)
        try:
            assert (
                read(url, **options) == expected and name == "packed.tar.gz"
            )  # staged ahead, and then again
        except RemoteError as error:
            assert re.fullmatch("cannot (read|list) s3://.*503 Service Unavailable", str(error))


@pytest.mark.parametrize(
    ("name", "fault", "cause"),
    [
        ("snappy.parquet", "cut", "body error"),
        ("packed.tar.gz", "cut", "body error"),
        ("classes", "slow", "timed out"),
        ("classes", "short", "Requested|another size"),
        ("snappy.parquet", "short", "Requested|another size"),
    ],
)
def test_a_lasting_fault_ends_with_its_cause(bucket, proxy, tmp_path, fault, cause, name):
    _, url = publish(bucket, tmp_path / "d", name)
    options = proxy.options | {"max_retries": 0} | (QUICK if fault == "slow" else {})
    with open_reader(url, storage_options=options) as reader:
        proxy.fail(fault)
        with pytest.raises(RemoteError, match=f"^cannot read {url}.*({cause})"):
            list(reader)
        assert not reader.rejects


def test_a_server_that_ignores_ranges_serves_only_whole_files(web):
    web.has_ranges = False
    write_files(web.folder, {"1.jpg": b"one", "2.jpg": b""})
    write_tar(web.folder / "a.tar", noise(3, 50_000))
    assert [sample[1] for sample in read(f"{web.endpoint}/{{1,2}}.jpg")[0]] == [b"one", b""]
    with pytest.raises(RemoteError, match=r"a.tar: the server cannot send a part of a file; download it"):
        read(f"{web.endpoint}/a.tar")


@pytest.mark.parametrize("source", ["d", "d/*.tar", "d/plain.tar", "d/plain.tar.zip/train"])
def test_a_wrong_key_is_said_to_be_one(bucket, tmp_path, source):
    publish(bucket, tmp_path / "d", "plain.tar")
    with pytest.raises(DeniedError, match=r"403 Forbidden .*; check the credentials") as raised:
        read(f"{bucket.url}/{source}", storage_options=bucket.options | {"secret_access_key": "hunter2"})
    assert "hunter2" not in str(raised.value) and KEY not in str(raised.value)


@pytest.mark.parametrize("name", ["indexed.tar", "packed.tar.gz", "mixed.zip", "snappy.parquet", "classes"])
@pytest.mark.parametrize("change", ["same size", "shorter", "gone"])
def test_an_object_that_changes_after_the_listing_is_an_error(bucket, tmp_path, name, change):
    _, url = publish(bucket, tmp_path / "d", name)
    key = f"d/{name}" + "/cat/2%20#.jpg" * (name == "classes")
    with open_reader(url, storage_options=bucket.options) as reader:
        if change == "gone":
            bucket.store.delete(key)
        else:
            bucket.put(key, bucket.get(key)[::-1][: 9 if change == "shorter" else None])
        with pytest.raises(RemoteError, match=f"{key}: it (was replaced|is gone) .* the sources were listed"):
            list(reader)
        assert not reader.rejects


def test_without_an_etag_the_time_tells_a_change(web):
    web.has_etags = False
    path = make(web.folder, "plain.tar")
    with open_reader(f"{web.endpoint}/plain.tar") as reader:
        assert len(list(reader)) == 3
        os.utime(path, (1, 1))
        with pytest.raises(RemoteError, match="was replaced"):
            list(reader)


@pytest.mark.parametrize("batch_size", [24, 1])
def test_many_requests_are_in_flight(bucket, proxy, batch_size):
    for name, data in noise(24, 10).items():
        bucket.put(f"d/{name}", data)
    together = threading.Barrier(24)
    proxy.fail(lambda: together.wait(30), match="jpg")
    assert len(read(f"{bucket.url}/d", batch_size=batch_size, storage_options=proxy.options)[0]) == 24


@pytest.mark.parametrize("prefetch", [0, 1, 5, 8])
def test_prefetch_bounds_what_is_downloaded_ahead(bucket, prefetch):
    for name, data in (files := noise(20, 10)).items():
        bucket.put(f"d/{name}", data)
    options = {"batch_size": 1, "prefetch": prefetch, "storage_options": bucket.options}
    with open_reader(f"{bucket.url}/d", **options) as reader:
        next(batches := iter(reader))
        bucket.store.delete(f"d/{list(files)[1 + prefetch]}")
        assert len(list(itertools.islice(batches, prefetch))) == prefetch
        with pytest.raises(RemoteError, match="is gone"):
            next(batches)


@pytest.mark.parametrize("fault", [503, "cut", "short"])
@pytest.mark.parametrize("shuffle", [False, "blocks"])
def test_a_fault_in_a_long_reply_is_retried(bucket, proxy, tmp_path, fault, shuffle):
    url = bucket.upload(tar := write_tar(tmp_path / "a.tar", noise(40, 500_000)))
    with open_reader(url, shuffle=shuffle, storage_options=proxy.options) as reader:
        spoilt = proxy.fail(fault, times=2)
        assert samples_of(reader) == read(tar, shuffle=shuffle)[0] and spoilt.hits == 2


def test_a_store_that_hangs_holds_up_no_other_reader(bucket, tmp_path, monkeypatch):
    pools, answered = tuple(map(parallel._DaemonPool, (None, 2, 2))), threading.Event()
    monkeypatch.setattr(parallel, "_pools", lambda _: pools)
    path, url = publish(bucket, tmp_path / "d", "classes")
    hanging = [pool.submit(lambda: answered.wait(30)) for pool in pools * 2]
    assert read(url, storage_options=bucket.options) == read(path)
    assert not any(task.done() for task in hanging)
    answered.set()


@pytest.mark.parametrize(
    ("name", "match", "call"),
    [
        *(("classes", "list-type", "read"), ("indexed.tar", r"\.idx", "read"), ("classes", "jpg", "convert")),
        *(("mixed.zip", "", "read"), ("classes", "jpg", "inspect"), ("classes", "jpg", "read")),
        *(("indexed.tar", "", "blocks"), ("packed.tar.gz", "", "epoch"), ("snappy.parquet", "", "epoch")),
    ],
)
def test_ctrl_c_does_not_wait_for_a_store_that_is_down(bucket, proxy, tmp_path, name, match, call):
    _, url = publish(bucket, tmp_path / "d", name)
    options, answered, pressed = {"storage_options": proxy.options}, threading.Event(), []

    def hang():
        pressed.append(now := time.monotonic())
        if pressed[0] is now:
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        answered.wait(20)

    if call in ("epoch", "blocks"):
        reader = open_reader(url, shuffle=call == "blocks" and call, **options)
    proxy.fail(hang, match=match)
    with pytest.raises(KeyboardInterrupt):
        if call == "convert":
            gdsio.convert(url, tmp_path / "out", **options, **CPU)
        elif call == "inspect":
            gdsio.inspect(url, workers=1, **options)
        elif call == "read":
            read(url, **options)
        else:
            with reader:
                list(reader)
    answered.set()
    assert time.monotonic() - pressed[0] < 10


def test_closing_does_not_wait_for_reads_ahead_and_stops_no_later_epoch(bucket, proxy, tmp_path):
    (path, url), answered = publish(bucket, tmp_path / "d", "classes"), threading.Event()
    with open_reader(url, storage_options=proxy.options, prefetch=3) as reader:
        proxy.fail(lambda: answered.wait(20), match="dog.*/7")
        started = time.monotonic()
        next(iter(reader))
        reader.close()
        answered.set()
        assert time.monotonic() - started < 10
        assert samples_of(reader) == read(path)[0]


def _shards(bucket, folder):
    folder.mkdir()
    for number in range(3):
        write_index(
            write_tar(
                folder / f"{number}.tar",
                {f"{number}{name}": data for name, data in (MEMBERS | noise(60, 9)).items()},
            )
        )
    return bucket.upload(folder)


def test_a_job_that_a_fault_stopped_resumes_to_the_clean_bytes(bucket, proxy, tmp_path):
    url = _shards(bucket, tmp_path / "d")
    options = {"storage_options": proxy.options | {"max_retries": 0}, "resize": 8, **CPU}
    clean = gdsio.convert(url, tmp_path / "clean", **options)
    listing = sum("2.tar" in request.path for request in proxy.requests) - 3
    original, dest = bucket.get("d/2.tar"), tmp_path / "out"
    proxy.fail(
        lambda: (time.sleep(0.5), bucket.put("d/2.tar", original[::-1])),
        match=r"2\.tar",
        skip=listing,
        times=1,
    )
    with pytest.raises(RemoteError, match=r"2\.tar: it was replaced .*use overwrite"):
        gdsio.convert(url, dest, **options)
    proxy.faults.clear()
    bucket.put("d/2.tar", original)
    proxy.fail(503, match=r"2\.tar")
    with pytest.raises(RemoteError, match="503"):
        gdsio.convert(url, dest, **options)
    proxy.faults.clear()
    report = gdsio.convert(
        url, dest, **options | {"storage_options": bucket.options, "cache": tmp_path / "c"}
    )
    assert report.already_done and (report.finished, report.rejected) == (True, clean.rejected)
    assert visible_files(dest) == visible_files(tmp_path / "clean")
    bucket.put("d/3.tar", original)
    with pytest.raises(gdsio.GdsioError, match=rf"1 added \({url}/3.tar\)"):
        gdsio.convert(url, dest, **options)


def test_no_secret_reaches_a_record_a_log_or_a_report(bucket, web, tmp_path, caplog):
    make(web.folder, "indexed.tar")
    write_files(web.folder, {"1.jpg": b"bad", "2.jpg": FILES["cat/0%20#.jpg"]})
    web.admits = lambda request: "authorization" in request.headers and request.path.endswith(signature)
    far = bucket.upload(write_files(tmp_path / "d", FILES))

    def sources():
        at = web.endpoint.replace("//", "//me:hunter2@")
        return [f"{at}/indexed.tar?{signature}", f"{at}/{{1..2}}.jpg?{signature}", far]

    signature, dest = "sig=hunter3", tmp_path / "out"
    flags = [f"--storage-option={name}={value}" for name, value in bucket.options.items()]
    result = run_command("convert", *sources(), "-o", dest, *flags, json=True, **CPU)
    assert result.returncode == 3, result.stderr
    signature = "sig=hunter4"  # signed anew, it is still the same job
    with caplog.at_level(logging.DEBUG, "gdsio"):
        report = gdsio.convert(sources(), dest, storage_options=bucket.options, **CPU)
        found = gdsio.inspect(sources(), storage_options=bucket.options, workers=1)
    assert (report.finished, report.already_done, report.rejected) == (True, 17, 1)
    stored = b"".join(path.read_bytes() for path in dest.rglob("*") if path.is_file()).decode("latin-1")
    everything = stored + result.stdout + result.stderr + caplog.text + repr((report, found))
    assert f"{web.endpoint}/1.jpg" in stored
    assert not [secret for secret in ("hunter", KEY, SECRET, bucket.endpoint) if secret in everything]
    with pytest.raises(gdsio.UsageError, match="named twice with different queries"):
        read([f"{web.endpoint}/get?id={number}" for number in (1, 2)])
