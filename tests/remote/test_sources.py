"""Every layout gives from a URL what it gives from a disk."""

import logging
import shutil
import tracemalloc
import zipfile

import numpy as np
import pytest

import gdsio
from gdsio.storage.remote import objects
from tests.outputs import on_host, write_files, write_tar
from tests.remote.datasets import (
    ARCHIVES,
    CPU,
    FILES,
    IMAGES,
    MEMBERS,
    layouts,
    make,
    noise,
    open_reader,
    pax_tar,
    publish,
    read,
    samples_of,
    write_index,
)
from tests.remote.servers import Reply
from tests.sources.build import keys_of, listed
from tests.sources.zip.build import patch, write_zip


@layouts
def test_a_bucket_gives_what_a_disk_does(bucket, tmp_path, name):
    path, url = publish(bucket, tmp_path / "d", name)
    for options in ({}, {"shuffle": True, "rank": 1, "world_size": 2}, {"shuffle": "blocks"}):
        expected = read(path, **options)
        assert read(url, storage_options=bucket.options, **options) == expected and expected[0]


@pytest.mark.parametrize("name", ARCHIVES)
def test_a_web_server_gives_what_a_disk_does(web, name):
    path = make(web.folder, name)
    assert read(f"{web.endpoint}/{name}") == read(path)


def test_the_bytes_and_classes_are_the_originals(bucket, tmp_path):
    url = bucket.upload(write_files(tmp_path / "d", FILES))
    samples, classes, rejects = read(url + "/", storage_options=bucket.options)
    assert (classes, rejects) == (["cat", "dog é"], [])
    assert [sample[1:3] for sample in samples] == [(IMAGES[name], name[0] == "d") for name in sorted(IMAGES)]
    assert samples[0][3] == {"txt": b"cat/0%20#.jpg"}


def test_every_back_end_decodes_local_and_remote_sources_together(bucket, tmp_path, backend):
    paths = [make(tmp_path / "d", name) for name in ("classes", "indexed.tar", "mixed.zip", "plain.tar")]
    write_files(paths[0], {"cat/bad.jpg": b"not an image"})
    url = bucket.upload(tmp_path / "d")

    def decoded(sources, **options):
        with gdsio.Reader(sources, 16, shuffle=True, resize=8, fit="crop", **backend, **options) as reader:
            batches = [(batch.keys, batch.fields, on_host(batch.images).tolist()) for batch in reader]
            return batches, [each.code for each in reader.rejects]

    found = decoded([*(f"{url}/{path.name}" for path in paths[:3]), paths[3]], storage_options=bucket.options)
    assert found == decoded(paths) and found[1] == ["not_an_image"]


def test_a_loader_resumes_from_the_state_of_a_local_copy(bucket, tmp_path):
    pytest.importorskip("torch")
    from gdsio import torch

    path, url = publish(bucket, tmp_path / "d", "indexed.tar")
    options = {"batch_size": 2, "shuffle": True, "resize": 8, **CPU}
    with (
        torch.Loader(path, **options) as local,
        torch.Loader(url, storage_options=bucket.options, **options) as far,
    ):
        batches = iter(local)
        next(batches)
        far.load_state_dict(local.state_dict())
        found, expected = ([[part.tolist() for part in batch] for batch in own] for own in (far, batches))
        assert found == expected and len(found) == 3


@pytest.fixture(scope="module")
def tree(minio, tmp_path_factory):
    root, bucket = tmp_path_factory.mktemp("tree"), minio.new_bucket()
    names = [
        "a/1.jpg",
        "a/1.txt",
        "a/.2.jpg",
        "a/b/3.png",
        "a-b/4.jpg",
        "c[1]/5.jpg",
        "masks/1.png",
        "README",
    ]
    write_files(root, {name: name.encode() for name in names})
    write_files(root, {"lists/all.csv": b"path,label\n../a/1.jpg,x\n../a-b/4.jpg,y\ngone.jpg,y\n"})
    write_files(root, {"lists/stems.csv": b"path,label\n1,x\n", "lists/classes.txt": b"y\nx\n"})
    (root / "s").mkdir()
    for number in range(3):
        write_tar(root / f"s/{number:02}.tar", {f"{number}.jpg": b"%d" % number})
    write_zip(root / "s/pets.zip", {"train/cat/6.jpg": b"6", "all.csv": b"path,label\n./train/cat/6.jpg,z\n"})
    return root, bucket.upload(root, "top"), bucket.options


@pytest.mark.parametrize(
    "pattern",
    [
        *("s/{00..02}.tar", "s/*.tar", "s/0?.tar", "s/0[02].tar", "s/00.tar::@/s/02.tar", "s", "s/*.zip"),
        *("**/*.jpg", "*/*.jpg", "a/**", "a/*", "a*", "{a,a-b}", "c[1]", "a/1.jpg", "{a/1,a-b/4}.jpg"),
        *("s/pets.zip/train", "s/pets.zip/all.csv", "lists/all.csv"),
    ],
)
def test_patterns_and_paths_match_as_on_a_disk(obstore, tree, pattern):
    root, url, options = tree
    found = read(f"{url}/{pattern}".replace("@", url), storage_options=options)
    assert found == read(f"{root}/{pattern}".replace("@", str(root))) and found[0]


def test_options_take_urls_too(obstore, tree):
    root, url, storage = tree

    def both(at, **more):
        by_list = read(root / "lists/stems.csv", root=f"{at}/a", classes=f"{at}/lists/classes.txt", **more)
        return by_list, read(f"{at}/a", field={"mask.png": f"{at}/masks"}, **more)

    by_list, with_field = both(url, storage_options=storage)
    assert (by_list, with_field) == both(root)
    assert by_list[0][0][1:3] == (b"a/1.jpg", 1) and with_field[0][0][3]["mask.png"] == b"masks/1.png"
    with pytest.raises(
        gdsio.UsageError, match=r"^http://127.0.0.1/x: only a source's URL may have a password"
    ):
        read(root / "a", field={"txt": "http://me:hunter2@127.0.0.1/x"})


@pytest.mark.parametrize(
    ("pattern", "cause"),
    [
        ("nothing", "nothing: no such file or folder"),
        ("s/{00..03}.tar", "03.tar: no such file or folder, though"),
        ("*.gif", "matches nothing"),
        ("masks/../a", "cannot read"),
        ("s/pets.zip/val", "no such folder or list in the zip"),
    ],
)
def test_what_is_not_there_is_named(obstore, tree, pattern, cause):
    with pytest.raises(gdsio.GdsioError, match=cause):
        read(f"{tree[1]}/{pattern}", storage_options=tree[2])


def test_a_web_server_cannot_be_listed(web):
    write_files(web.folder, {"d/1.jpg": b"1", "d/2 +.jpg": b"2", "page": b"<!DOCTYPE html>\n<p>\n"})
    assert [sample[:2] for sample in read(f"{web.endpoint}/d/{{1,2%20+}}.jpg")[0]] == [
        ("1", b"1"),
        ("2%20+", b"2"),
    ]
    for name, cause in {
        "d/*.jpg": "cannot be listed",
        "d": "needs a shardindex",
        "page": "is a web page",
    }.items():
        with pytest.raises(gdsio.UsageError, match=cause):
            read(f"{web.endpoint}/{name}")


def test_a_finished_job_is_a_source_with_its_classes(bucket, web, tmp_path):
    gdsio.convert(write_files(tmp_path / "d", FILES), dest := web.folder / "out", shard_samples=3, **CPU)
    url, expected = bucket.upload(dest), read(dest)
    assert read(url, storage_options=bucket.options) == expected and expected[1] == ["cat", "dog é"]
    assert read(f"{url}/shard-*.tar", storage_options=bucket.options) == expected
    shutil.rmtree(dest / ".gdsio")  # as many web servers hide it
    assert read(f"{web.endpoint}/out") == expected
    bucket.store.delete("out/shard-000001.tar")
    (problem,) = gdsio.inspect(url, storage_options=bucket.options, workers=1).problems
    assert (problem["kind"], problem["source"]) == ("missing shard", f"{url}/shard-000001.tar")
    bucket.store.delete("out/shardindex.json")
    with pytest.raises(gdsio.UsageError, match="has not finished"):
        read(url, storage_options=bucket.options)


def test_inspect_says_what_it_says_of_a_disk(bucket, tmp_path):
    large = IMAGES["cat/0%20#.jpg"] + noise(1, 200_000)["00000.jpg"]  # of which only the start is needed
    root = write_files(tmp_path / "d", {"loose/a.jpg": large, "loose/b.jpg": b"bad"})
    write_index(write_tar(root / "0.tar", MEMBERS | {"9.jpg": large}))
    write_index(write_tar(root / "1.tar", MEMBERS))
    write_tar(root / "1.tar", {"x.jpg": large})
    write_zip(root / "z.zip", {"a.jpg": large, "b.jpg": large})
    url, names = bucket.upload(root), ("loose", "{0..1}.tar", "z.zip")
    found, expected = (
        gdsio.inspect([f"{at}/{name}" for name in names], workers=1, storage_options=bucket.options).to_dict()
        for at in (url, root)
    )
    assert str(found).replace(url, str(root)) == str(expected)
    assert [each["source"] for each in found["rejects"]] == [f"{url}/loose/b.jpg"]
    assert "stale index" in [each["kind"] for each in found["problems"]] and found["shards"] == 3
    with pytest.raises(gdsio.UsageError, match="only beside local tars"):
        gdsio.inspect(f"{url}/0.tar", write_index=True, storage_options=bucket.options)


@pytest.mark.parametrize("write", [write_tar, pax_tar])
def test_a_fresh_index_lists_a_tar_without_reading_it(web, write, caplog):
    members = noise(300, 60_000) | {"é" * 60 + ".jpg": b"long"}
    tar = write_index(write(web.folder / "a.tar", members))
    with open_reader(f"{web.endpoint}/a.tar", batch_size=100) as reader:
        assert sum(web.sizes) < tar.stat().st_size / 50
        web.forget()
        assert [sample[1] for sample in samples_of(reader)] == list(members.values())
        assert len(web.requests) == 3  # of up to 8 MiB
    tar.with_suffix(".idx").unlink()
    web.forget()
    with caplog.at_level(logging.DEBUG, "gdsio"):
        assert len(listed(f"{web.endpoint}/a.tar").samples) == 301
    assert "has no fresh .idx" in caplog.text and len(web.requests) < 15


STALE = {
    "appended": lambda members: members | {"new.jpg": b"x"},
    "shortened": lambda members: dict(list(members.items())[:-1]),
    "renamed": lambda members: {"x" + name: data for name, data in members.items()},
    "resized": lambda members: members | {"00003.jpg": bytes(2000)},
}


@pytest.mark.parametrize("change", STALE)
def test_a_stale_index_is_passed_over(web, change):
    tar = write_index(write_tar(web.folder / "a.tar", noise(20, 700)))
    write_tar(tar, STALE[change](noise(20, 700)))
    assert read(f"{web.endpoint}/a.tar") == read(tar)


def test_a_spoilt_index_never_gives_other_samples(web):
    tar = write_index(pax_tar(web.folder / "a.tar", noise(6, 300)))
    index, expected, draw = tar.with_suffix(".idx"), read(tar), np.random.default_rng(0)
    good = index.read_bytes()
    lines = good.splitlines(keepends=True)
    mutants = [
        b"",
        b"v1.2 0\n",
        b"".join([b"v1.2 5\n", *lines[1:3], *lines[4:]]),
        good.replace(b"300", b"9" * 30),
    ]
    for place in draw.integers(len(good), size=40).tolist():
        mutants.append(
            good[:place]
            + bytes(draw.choice(list(b"019 -\n\0x"), draw.integers(2)).tolist())
            + good[place + 1 :]
        )
    for mutant in mutants:
        index.write_bytes(mutant)
        try:
            assert read(f"{web.endpoint}/a.tar") == expected
        except gdsio.MachineError as error:
            assert "its index is stale" in str(error)


def test_a_stale_index_that_fits_is_caught_when_the_member_is_read(web):
    members = noise(20, 700)
    tar = write_index(write_tar(web.folder / "a.tar", members))
    write_tar(tar, {name.replace("00003", "other"): data for name, data in members.items()})
    with pytest.raises(gdsio.MachineError, match=r"a.tar: its index is stale.*remove or replace .*/a.idx"):
        read(f"{web.endpoint}/a.tar")


def test_a_zip_is_listed_by_its_directory_and_checked_when_read(web):
    path = write_zip(web.folder / "a.zip", noise(40, 50_000))
    with zipfile.ZipFile(path, "a") as archive:
        member = zipfile.ZipInfo("long.jpg")
        member.extra = b"\xfe\xca\xd0\x07" + bytes(2000)
        archive.writestr(member, b"after a long header")
    patch(path, "00001.jpg", "data", 100, b"damage")
    patch(path, "00002.jpg", "data", 100, b"damage")
    patch(path, "00003.jpg", "header", 0, b"XX")
    patch(path, "00004.jpg", "header", 30, b"9")
    with open_reader(f"{web.endpoint}/a.zip", batch_size=16) as reader:
        assert sum(web.sizes) < 200_000
        assert samples_of(reader) == read(path)[0]
        assert [(each.member, each.code) for each in reader.rejects] == [
            (f"0000{n}.jpg", "damaged") for n in range(1, 5)
        ]


@pytest.mark.parametrize("name", ["plain.tar", "mixed.zip", "plain.parquet", "ffcv.beton"])
@pytest.mark.parametrize("size", [0, 1500])
def test_a_cut_archive_is_judged_as_on_a_disk(web, name, size):
    path, good = make(web.folder, name), make(web.folder, "indexed.tar")
    path.write_bytes(path.read_bytes()[:size])
    found = read([f"{web.endpoint}/{name}", good])
    assert found == read([path, good]) and found[2]


def test_parquet_is_downloaded_once_to_be_listed_and_splits_apply(bucket, proxy, tmp_path):
    from tests.sources.parquet import files

    data = list(noise(60, 100_000).values())
    for split, own in (("train", data), ("test", data[:2])):
        path = tmp_path / f"d/data/{split}-00000-of-00001.parquet"
        files.write(path, {"image": files.images(own), "label": range(len(own))}, row_group_size=2)
    files.write(tmp_path / "p/rows.parquet", {"image": files.images([None, None], ["./a.jpg", "gone.jpg"])})
    (tmp_path / "p/a.jpg").write_bytes(b"loose")
    url, options = bucket.upload(tmp_path / "d"), {"storage_options": proxy.options}
    with open_reader(url, split="train", batch_size=60, **options) as reader:
        assert sum(proxy.sizes) < 1.1 * sum(map(len, data))
        proxy.forget()
        assert [sample[1] for sample in samples_of(reader)] == data and len(proxy.requests) == 1
    with pytest.raises(gdsio.UsageError, match=f"^{url}/data: holds several splits"):
        read(url, **options)
    assert read(bucket.upload(tmp_path / "p") + "/rows.parquet", **options) == read(
        tmp_path / "p/rows.parquet"
    )


@pytest.mark.parametrize("pattern", ["", "/*", "/*/*", "/flat/*"])
def test_a_listing_of_several_pages_is_whole(bucket, proxy, tmp_path, monkeypatch, pattern):
    monkeypatch.setattr(objects, "PAGE", 4)
    monkeypatch.setattr("gdsio.sources.remote.index.PAGE", 4)
    names = [f"{folder}/{n}.jpg" for folder in ("a", "a0", "flat", "flat/3") for n in range(6)]
    url = bucket.upload(root := write_files(tmp_path / "d", dict.fromkeys([*names, "flat/30"], b"x")))
    proxy.page_size = 3
    cut = proxy.fail("cut", match="continuation-token", skip=1, times=1)
    assert keys_of(listed(url + pattern, storage_options=proxy.options)) == keys_of(
        listed(f"{root}{pattern}")
    )
    assert cut.hits


def test_the_destination_is_left_out_of_a_prefix(bucket):
    for key in ("d/a.jpg", "d/out/b.jpg"):
        bucket.put(key, b"x")
    options = {"storage_options": bucket.options, "exclude": f"{bucket.url}/d/out"}
    for pattern in ("d", "d/**"):
        assert keys_of(listed(f"{bucket.url}/{pattern}", **options)) == ["a"]
    with pytest.raises(gdsio.UsageError, match="both a source and the destination"):
        listed(f"{bucket.url}/d/out/", **options)


@pytest.mark.slow
def test_listing_a_prefix_takes_little_memory_for_each_object(web):
    def answer(request):
        page = int(request.path.partition("continuation-token=")[2].partition("&")[0] or 0)
        entry = "<Contents><Key>d/{:07}.jpg</Key><Size>9</Size>"
        entry += "<LastModified>2020-01-01T00:00:00Z</LastModified></Contents>"
        body = "".join(map(entry.format, range(1000 * page, 1000 * page + 1000)))
        body += f"<NextContinuationToken>{page + 1}</NextContinuationToken>" * (page + 1 < pages)
        return Reply(200, {}, f"<R>{body}</R>".encode()) if "list-type" in request.path else Reply(404, {})

    web.answer, peaks = answer, []
    options = {"endpoint": web.endpoint, "access_key_id": "dummy", "secret_access_key": "dummy"}
    for pages in (10, 20):
        tracemalloc.start()
        assert len(listed("s3://bucket/d", storage_options=options).samples) == 1000 * pages
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert (peaks[1] - peaks[0]) / 10_000 < 300
