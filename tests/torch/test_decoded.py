import collections
import dataclasses
import gc
from pathlib import Path

import pytest

import gdsio
from tests.loading.sets import AUGMENTED, BAD, SMALL, assert_numbered, jpeg, numbered, running
from tests.outputs import write_tar

pytestmark = [
    pytest.mark.usefixtures("torch"),
    pytest.mark.filterwarnings("ignore:This DataLoader will create"),
]
PLAIN = {**SMALL, "dtype": "uint8", "layout": "hwc"}
BAD_ONES = (1, 3, 4, 5)  # the second batch of three is all bad
KEPT = [[0, 2], [6, 7, 8], [9]]
Sample = collections.namedtuple("Sample", ["thumbnail", "image", "label"])


def file(number):
    return BAD if number in BAD_ONES else jpeg(number)


@pytest.mark.parametrize("workers", [0, 2])
def test_a_dataloaders_other_fields_stay_matched(torch, torch_backend, workers):
    samples = [
        {
            "image": file(n),
            "label": n,
            "text": str(n),
            "box": [n, -n, 0],
            "meta": {"id": torch.tensor([n, n])},
        }
        for n in range(10)
    ]
    loader = torch.utils.data.DataLoader(samples, 3, num_workers=workers, persistent_workers=bool(workers))
    with gdsio.torch.decoded(loader, **PLAIN, **torch_backend) as wrapped:
        epochs = [list(wrapped), list(wrapped)]
    for batches in epochs:
        for batch, kept in zip(batches, KEPT, strict=True):
            assert batch["image"].device.type == torch_backend["device"]
            assert_numbered(batch["image"], kept, torch_backend)
            assert batch["label"].tolist() == batch["meta"]["id"][:, 0].tolist() == kept
            assert list(batch["text"]) == list(map(str, kept))
            assert torch.stack(batch["box"], dim=1).tolist() == [[n, -n, 0] for n in kept]
    assert [reject.source for reject in wrapped.rejects][:4] == [f"image {n} of epoch 0" for n in BAD_ONES]
    assert (len(wrapped), wrapped.sampler, wrapped.dataset) == (4, loader.sampler, samples)
    assert loader.collate_fn is torch.utils.data.default_collate


def shared_blocks():
    return Path("/proc/self/maps").read_text().count("gdsio-files")


@pytest.mark.parametrize(
    "options",
    [{}, {"persistent_workers": True}, {"multiprocessing_context": "spawn", "num_workers": 1}],
    ids=str,
)
def test_workers_fill_their_memory_again_only_when_its_batch_is_decoded(torch, quick, options):
    samples = [(jpeg(n % 20) + bytes(100 * n), n % 20) for n in range(120)]  # they outgrow their blocks
    loader = torch.utils.data.DataLoader(samples, 2, **{"num_workers": 2} | options)
    gc.collect()
    before, most = shared_blocks(), 0
    wrapped = gdsio.torch.decoded(loader, 0, prefetch=6, **PLAIN, **quick)
    if "multiprocessing_context" not in options:
        next(iter(wrapped))
    for step, (images, labels) in enumerate(wrapped):
        assert labels.tolist() == [2 * step % 20, 2 * step % 20 + 1]
        assert_numbered(images, labels.tolist(), quick)
        most = max(most, shared_blocks() - before)
    assert step == 59 and 0 < most < 30
    assert "persistent_workers" in options or shared_blocks() == before
    wrapped.close()
    del wrapped
    gc.collect()
    assert shared_blocks() == before


def test_every_shape_of_batch(torch, quick):
    def run(*batches, **options):
        return list(gdsio.torch.decoded(batches, **options, **PLAIN, **quick))

    files, labels = list(map(file, range(3))), torch.arange(3)
    as_tensors = [torch.frombuffer(bytearray(data), dtype=torch.uint8) for data in files]
    samples = [{"image": file(number), "label": number} for number in range(3)]
    named, uncollated, unnamed, bare = run(
        Sample([b"a", b"b", b"c"], files, labels), samples, [labels, files], files
    )
    (pair,) = run(("constant", labels.numpy(), as_tensors), field=-1)
    assert (type(named), named.thumbnail, named.label.tolist()) == (Sample, [b"a", b"c"], [0, 2])
    assert (type(pair), pair[0], pair[1].tolist()) == (tuple, "constant", [0, 2])
    assert [sample["label"] for sample in uncollated] == unnamed[0].tolist() == [0, 2]
    for images in (named.image, pair[2], [sample["image"] for sample in uncollated], unnamed[1], bare):
        assert_numbered(images, [0, 2], quick)


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize("shape", ["dict", "tuple", "uncollated"])
def test_several_fields_lose_a_row_together(torch, torch_backend, shape, workers):
    samples = [{"a": file(n), "n": n, "b": BAD if n == 7 else jpeg(n + 10)} for n in range(10)]
    a, label, b = (0, 1, -1) if shape == "tuple" else "anb"
    samples = [tuple(sample.values()) for sample in samples] if shape == "tuple" else samples
    collate = list if shape == "uncollated" else None
    loader = torch.utils.data.DataLoader(samples, 3, num_workers=workers, collate_fn=collate)
    with gdsio.torch.decoded(loader, [a, b], **PLAIN, **torch_backend) as wrapped:
        for batch, kept in zip(wrapped, [[0, 2], [6, 8], [9]], strict=True):
            batch = torch.utils.data.default_collate(batch) if collate else batch
            assert batch[label].tolist() == kept
            assert_numbered(batch[a], kept, torch_backend)
            assert_numbered(batch[b], [n + 10 for n in kept], torch_backend)
    assert [reject.member for reject in wrapped.rejects] == [str(a)] * 4 + [str(b)]


def test_a_samples_fields_share_their_draws(torch, quick):
    files = [jpeg(0)] * 4
    ((first, second),) = gdsio.torch.decoded([(files, files)], [0, 1], **AUGMENTED, **quick)
    (alone,) = gdsio.torch.decoded([files], **AUGMENTED, **quick)
    assert torch.equal(first, second)
    assert torch.equal(first, alone)
    assert len(first.unique(dim=0)) == 4


def test_pad_keeps_rows_of_boxes_pointing_at_their_images(torch, torch_backend):
    boxes = torch.tensor([[0, 10], [0, 11], [2, 12]])  # as many as there are images, by chance
    batches = [(list(map(file, range(3))), boxes.clone())]
    with gdsio.torch.decoded(batches, pad=True, **PLAIN, **torch_backend) as wrapped:
        ((images, targets),) = wrapped
    assert_numbered(images, [0, 0, 2], torch_backend)
    assert torch.equal(targets, boxes)
    assert wrapped.last.padded.tolist() == [False, True, False]


@pytest.mark.parametrize("collate", [None, list])
def test_pad_repeats_whole_samples_where_fields_are_known_to_be_per_sample(torch, quick, collate):
    samples = [{"image": file(n), "label": n} for n in range(10)]
    loader, found = torch.utils.data.DataLoader(samples, 3, collate_fn=collate), []
    with gdsio.torch.decoded(loader, pad=True, **PLAIN, **quick) as wrapped:
        for batch in wrapped:
            batch = torch.utils.data.default_collate(batch) if collate else batch
            assert_numbered(batch["image"], batch["label"], quick)
            found.append(batch["label"].cpu()[~wrapped.last.padded].tolist())
            assert len(batch["label"]) == (3 if len(found) < 4 else 1)
    assert found == [[0, 2], [], [6, 7, 8], [9]]


def test_it_has_loaders_defaults_and_formats(tmp_path, torch, torch_backend):
    options = {**AUGMENTED, "dtype": torch.bfloat16, "channels_last": True, **torch_backend}
    batches = [list(map(jpeg, range(start, start + 2))) for start in (0, 2)]
    with gdsio.torch.decoded(batches, **options) as wrapped:
        first, second = torch.cat(list(wrapped)), torch.cat(list(wrapped))
        wrapped.set_epoch(0)
        again = list(wrapped)
    assert again[0].is_contiguous(memory_format=torch.channels_last)
    assert torch.equal(torch.cat(again), first)
    assert not torch.equal(second, first)
    ((expected, _),) = gdsio.torch.Loader(write_tar(tmp_path / "a.tar", numbered(4)), **options)
    assert torch.equal(first, expected)


def test_webdataset(tmp_path, torch, quick):
    wds = pytest.importorskip("webdataset")
    path = write_tar(tmp_path / "a.tar", numbered(10, BAD_ONES))

    def dataset():
        return wds.WebDataset(str(path), shardshuffle=False).map_dict(cls=int)

    dicts = gdsio.torch.decoded(
        torch.utils.data.DataLoader(dataset(), 3, num_workers=1), "jpg", **PLAIN, **quick
    )
    tuples = wds.WebLoader(dataset().to_tuple("jpg", "cls").batched(3), batch_size=None, num_workers=1)
    for batch, (images, labels), kept in zip(
        dicts, gdsio.torch.decoded(tuples, **PLAIN, **quick), KEPT, strict=True
    ):
        assert batch["cls"].tolist() == labels.tolist() == list(map(int, batch["__key__"])) == kept
        assert_numbered(batch["jpg"], kept, quick)
        assert_numbered(images, kept, quick)
    assert [reject.source for reject in dicts.rejects] == list(map(str, BAD_ONES))


@pytest.mark.filterwarnings("ignore")
def test_litdata(tmp_path, torch, quick, monkeypatch):
    monkeypatch.setenv("LITDATA_DISABLE_VERSION_CHECK", "1")
    litdata = pytest.importorskip("litdata")
    cache = litdata.streaming.Cache(str(tmp_path), chunk_size=4)
    for number in range(10):
        cache[number] = {"image": file(number), "label": number, "box": [number] * 2}
    cache.done()
    cache.merge()

    dataset = litdata.StreamingDataset(str(tmp_path))
    loader = litdata.StreamingDataLoader(dataset, batch_size=3, num_workers=1)
    with gdsio.torch.decoded(loader, **PLAIN, **quick) as wrapped:
        for batch, kept in zip(wrapped, KEPT, strict=True):
            assert [column.tolist() for column in (batch["label"], *batch["box"])] == [kept] * 3
            assert_numbered(batch["image"], kept, quick)
    assert not hasattr(wrapped, "state_dict")  # the loader's is ahead of the caller


def test_every_way_out_frees_everything(torch, quick, real_workers):
    def failing():
        yield from [[jpeg(0)]] * 3
        raise ZeroDivisionError

    gc.collect()
    before = running()
    loader = torch.utils.data.DataLoader([jpeg(0)] * 20, 2, num_workers=1)
    wrapped = gdsio.torch.decoded(loader, prefetch=0, **SMALL, **quick)
    for _ in wrapped:
        break
    assert running() <= before
    with pytest.raises(ZeroDivisionError):
        list(gdsio.torch.decoded(failing(), prefetch=1, **quick))
    assert running() <= before
    batches = iter(wrapped)
    next(batches)
    wrapped.close()
    with pytest.raises(gdsio.GdsioError, match="this iteration has ended"):
        next(batches)


def test_refusals(torch, quick):
    for batch, field, message in [
        ({"jpg": [jpeg(0)]}, "image", "no field 'image'; it has 'jpg'"),
        (([jpeg(0)], [0]), 2, "no field 2"),
        ((torch.zeros(2, 3, 4, 4), torch.zeros(2)), "image", "must yield bytes, not pixels"),
        ({"image": jpeg(0)}, "image", "a list of encoded images"),
        ((jpeg(0), 0), "image", "single samples, not batches"),
        (jpeg(0), "image", "a batch must be"),
        (([jpeg(0)], [jpeg(0)] * 2), [0, 1], "an image per sample"),
        (([jpeg(0)], [jpeg(1)]), ["left", "right"], "give positions"),
        ([jpeg(0)], [0, 1], "one list of images"),
        ([jpeg(0)], [], "one or more"),
    ]:
        with pytest.raises(gdsio.UsageError, match=message):
            list(gdsio.torch.decoded([batch], field, **quick))
    with pytest.raises(gdsio.BadInputError, match="image 1 of epoch 0"):
        list(gdsio.torch.decoded([[jpeg(0), BAD]], on_error="stop", **quick))
    assert list(gdsio.torch.decoded([], **quick)) == []


def test_fields_of_other_types_are_cut_or_refused(torch, quick):
    targets = dataclasses.make_dataclass("Targets", ["y"])
    images = [file(number) for number in range(3)]
    (batch,) = gdsio.torch.decoded([{"image": images, "t": targets(torch.arange(3))}], **SMALL, **quick)
    assert batch["t"].y.tolist() == [0, 2]
    with pytest.raises(gdsio.UsageError, match="out of a range"):
        list(gdsio.torch.decoded([{"image": images, "t": range(3)}], **SMALL, **quick))
    with pytest.raises(gdsio.UsageError, match="collate it"):
        list(gdsio.torch.decoded([[(jpeg(0), b"0"), (jpeg(2), b"2")]], **SMALL, **quick))


@pytest.mark.parametrize("sampling", ["sampler", "batch_sampler", "prebatched", "iterable"])
def test_a_loader_with_running_workers_keeps_its_order_and_its_workers(torch, quick, sampling):
    class Stream(torch.utils.data.IterableDataset):
        def __iter__(self):
            return (samples[number] for number in (3, 0, 2, 1))

    samples = [(jpeg(number), number) for number in range(4)]
    batches = [([jpeg(number) for number in pair], torch.tensor(pair)) for pair in ([2, 1], [3, 0])]
    options = {
        "sampler": {"dataset": samples, "batch_size": 2, "sampler": [3, 0, 2, 1]},
        "batch_sampler": {"dataset": samples, "batch_sampler": [[3, 0], [2, 1]]},
        "prebatched": {"dataset": batches, "batch_size": None, "sampler": [1, 0]},
        "iterable": {"dataset": Stream(), "batch_size": 2},
    }[sampling]
    loader = torch.utils.data.DataLoader(**options, num_workers=1, persistent_workers=True)
    own = iter(loader)
    next(own)
    with gdsio.torch.decoded(loader, **PLAIN, **quick) as wrapped:
        found = list(wrapped)
    assert [labels.tolist() for _, labels in found] == [[3, 0], [2, 1]]
    assert_numbered(found[1][0], [2, 1], quick)
    assert wrapped.batch_size == loader.batch_size
    assert next(own)[1].tolist() == [2, 1]


@pytest.mark.parametrize("workers", [0, 1])
def test_hugging_faces_dicts_are_images(torch, quick, tmp_path, workers):
    (tmp_path / "2.jpg").write_bytes(jpeg(2))
    images = [{"bytes": None if n else jpeg(0), "path": str(tmp_path / f"{n}.jpg")} for n in range(3)]

    def run(samples, collate_fn=None, **options):
        loader = torch.utils.data.DataLoader(samples, 3, num_workers=workers, collate_fn=collate_fn)
        with gdsio.torch.decoded(loader, **options, **PLAIN, **quick) as wrapped:
            (batch,) = wrapped
        assert [reject.reason[-19:] for reject in wrapped.rejects] == ["1.jpg: no such file"]
        return batch

    samples = [{"image": image, "label": n} for n, image in enumerate(images)]
    collated, listed, pair = run(samples), run(samples, list), run(list(zip(range(3), images, strict=True)))
    assert collated["label"].tolist() == [sample["label"] for sample in listed] == pair[0].tolist() == [0, 2]
    for found in (
        collated["image"],
        [each["image"] for each in listed],
        pair[1],
        run(images),
        run(images, list),
    ):
        assert_numbered(found, [0, 2], quick)


def test_samples_may_still_name_their_image_bytes(quick):
    samples = [{"bytes": jpeg(0), "path": "a"}]
    batches = [samples, {"bytes": [jpeg(0)], "path": ["a"]}]
    (sample,), collated = gdsio.torch.decoded(batches, "bytes", **PLAIN, **quick)
    assert (sample["path"], collated["path"]) == ("a", ["a"])
    assert_numbered([sample["bytes"], *collated["bytes"]], [0, 0], quick)
