"""Reader, Decoder, Loader and `decoded` with `frames`."""

import signal
import sys

import numpy as np
import pytest
from PIL import Image

import gdsio
from gdsio import augment
from gdsio.pipeline.video import engines, task
from tests.images import encoded
from tests.outputs import on_host, write_files, write_tar
from tests.videos import number_in, reference, sound_only, video

SPREAD = [[3, 11, 18, 26], [2, 7, 12, 17], [1, 4, 7, 10], [0, 1, 2, 2]]
SMALL = {"frames": 4, "resize": (48, 32), "fit": "stretch"}
STEPS = [augment.RandAugment(2, 9), augment.RandomErasing(p=1, value="random")]
AUGMENTED = {"resize": 32, "random_crop": True, "flip": 0.5, "augment": STEPS, "mean": 0.5, "std": 0.25}


def read(sources, batch_size=4, **options):
    with gdsio.Reader(sources, batch_size, **options) as reader:
        return list(reader), reader


def numbers_in(clips):
    return [list(map(number_in, on_host(clip))) for clip in clips]


def shown(videos):
    return [[100 * video + index for index in SPREAD[video]] for video in videos]


def test_a_batch_of_clips(folder, device):
    (batch,), reader = read(folder, **SMALL, **device)
    assert isinstance(batch.images, np.ndarray) == (device["device"] == "cpu")
    assert batch.images.shape == (4, 4, 32, 48, 3) and numbers_in(batch.images) == shown(range(4))
    assert batch.frame_indices.tolist() == SPREAD
    assert batch.keys == ["jump/a", "jump/b", "run/c", "run/d"] and batch.labels.tolist() == [0, 0, 1, 1]
    assert batch.fields == [{"txt": b"a jump"}, {}, {}, {}]
    assert batch.original_sizes.tolist() == [[96, 64], [120, 48], [96, 64], [96, 64]]
    has_nvdec = device["device"] == "cuda" and "PyNvVideoCodec" in sys.modules
    assert reader.stats["decoded_by"] == ({"nvdec": 2, "cpu": 2} if has_nvdec else {"cpu": 4})


def test_without_resize_each_clip_is_pyavs(folder, clips, device):
    (batch,), _ = read(folder, frames=3, frame_step=2, **device)
    assert batch.frame_indices.tolist() == [[12, 14, 16], [7, 9, 11], [3, 5, 7], [0, 2, 2]]
    for clip, indices, data in zip(batch.images, batch.frame_indices, clips.values(), strict=True):
        assert np.array_equal(on_host(clip), reference(data)[indices])


@pytest.mark.parametrize("options", [AUGMENTED, {"views": [AUGMENTED, {"resize": 16, "layout": "chw"}]}])
def test_every_frame_takes_the_draws_that_an_image_in_its_place_would(clips, device, options):
    def by_view(batch):
        return batch.images if "views" in options else [batch.images]

    with gdsio.Decoder(frames=4, seed=5, **options, **device) as decoder:
        batch = decoder(list(clips.values()))
    frames = [reference(data)[indices] for data, indices in zip(clips.values(), SPREAD, strict=True)]
    for place in range(4):
        with gdsio.Decoder(seed=5, device="cpu", **options) as decoder:
            stills = decoder([encoded(Image.fromarray(own[place]), "png") for own in frames])
        for found, expected in zip(by_view(batch), by_view(stills), strict=True):
            assert all(np.array_equal(on_host(found[row])[place], expected[row]) for row in range(4))
    assert np.array_equal(batch.matrices, stills.matrices)


@pytest.mark.parametrize("last_batch", ["keep", "pad"])
def test_bad_videos_are_rejects(tmp_path, clips, device, last_batch):
    bad = {"jump/aa.mp4": video()[:2000], "jump/aa.txt": b"cut", "run/0.mp4": sound_only(), "run/1.mp4": b""}
    (batch,), reader = read(write_files(tmp_path, clips | bad), 7, last_batch=last_batch, **SMALL, **device)
    videos = [0, 1, 2, 3] if last_batch == "keep" else [0, 0, 1, 1, 2, 2, 3]
    assert numbers_in(batch.images) == shown(videos)
    assert batch.frame_indices.tolist() == [SPREAD[each] for each in videos]
    assert [reject.code for reject in reader.rejects] == ["truncated", "not_an_image", "empty"]
    with gdsio.Decoder(frames=2, **device) as decoder:
        assert decoder([b"", video()]).frame_indices.tolist() == [[7, 22]]
        assert decoder([]).frame_indices.shape == (0, 2)


def test_a_clip_too_large_to_hold_is_refused(folder, monkeypatch):
    monkeypatch.setattr(task, "MAX_CLIP_BYTES", 4 * 120 * 48 * 3)
    (batch,), reader = read(folder, frames=4, device="cpu")
    assert batch.keys == ["jump/b"] and {reject.code for reject in reader.rejects} == {"too_large"}


@pytest.mark.parametrize("shuffle", [True, "blocks"])
def test_ranks_and_resume_with_random_frames(tmp_path, clips, device, shuffle):
    members = {f"{n}{name[name.index('.') :]}": clips[name] for n, name in enumerate([*clips] * 2)}
    tar = write_tar(tmp_path / "a.tar", members)
    options = SMALL | device | {"random_start": True, "shuffle": shuffle, "world_size": 2}

    def contents(batches):
        for batch in batches:
            first = 100 * (batch.indices % 4)[:, None]
            assert numbers_in(batch.images) == (first + batch.frame_indices).tolist()
            yield from zip(batch.keys, batch.frame_indices.tolist(), strict=True)

    with gdsio.Reader(tar, 2, rank=0, **options) as reader:
        batches = iter(reader)
        start, state = list(contents([next(batches)])), reader.state_dict()
        rest, next_epoch = list(contents(batches)), dict(contents(reader))
    with gdsio.Reader(tar, 2, rank=0, **options) as reader:
        reader.load_state_dict(state)
        assert list(contents(reader)) == rest
    epoch = dict([*start, *rest, *contents(read(tar, 2, rank=1, **options)[0])])
    assert len(epoch) == 8 and any(epoch[key] != indices for key, indices in next_epoch.items())


def test_parquet_and_zips(tmp_path, clips):
    from tests.sources.parquet.files import SNAPPY, images, write
    from tests.sources.zip.build import write_zip

    table = write(
        tmp_path / "a.parquet", {"video": images([*clips.values()]), "label": [5, 6, 7, 8]}, **SNAPPY
    )
    for source, labels in ((table, [5, 6, 7, 8]), (write_zip(tmp_path / "a.zip", clips), [0, 0, 1, 1])):
        (batch,), _ = read(source, device="cpu", **SMALL)
        assert numbers_in(batch.images) == shown(range(4)) and batch.labels.tolist() == labels


def test_an_object_store(folder, bucket, device):
    (batch,), _ = read(bucket.upload(folder), storage_options=bucket.options, **SMALL, **device)
    assert numbers_in(batch.images) == shown(range(4)) and batch.fields[0] == {"txt": b"a jump"}


def test_a_decoder_that_crashes_costs_only_its_video(folder, real_workers, monkeypatch):
    def faulty(recipe, encoding):
        def run(request):
            if request.members.files[0].name.endswith("a.mp4"):
                signal.raise_signal(signal.SIGSEGV)
            return task.ClipTask(recipe, encoding)(request)

        return run

    monkeypatch.setattr(engines, "ClipTask", faulty)
    (batch,), reader = read(folder, device="cpu", workers=1, **SMALL)
    assert numbers_in(batch.images) == shown([1, 2, 3]) and batch.fields == [{}] * 3
    assert "a.mp4: the video decoder crashed (SIGSEGV)" in str(*reader.rejects)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"frames": 0}, "frames must be a whole number from 1"),
        ({"frame_step": 2}, "frame_step needs frames"),
        ({"random_start": True}, "random_start needs frames"),
        ({"fps": 1}, "only convert takes it"),
        ({"frames": 2, "buckets": [(8, 8)]}, "videos cannot go with buckets"),
        ({"frames": 2, "masks": "png"}, "videos cannot go with buckets, masks or pairs"),
        ({"views": [{"frames": 2}]}, "frames is for all views"),
        ({}, "videos are read only with frames"),
    ],
)
def test_wrong_options(folder, options, message):
    with pytest.raises(gdsio.UsageError, match=message):
        gdsio.Reader(folder, device="cpu", **options)


def test_without_pyav_only_bytes_can_be_read(folder, clips, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "av", None)
    for start in (
        lambda: gdsio.Reader(folder, frames=2),
        lambda: gdsio.inspect(folder, frames=1),
        lambda: gdsio.Decoder(frames=2),
        lambda: gdsio.convert(folder, tmp_path / "out", fps=1),
    ):
        with pytest.raises(gdsio.UnavailableError, match="needs the video extra"):
            start()
    (batch,), _ = read(folder, frames=2, decode=False, device="cpu")
    assert list(map(bytes, batch.images)) == list(clips.values()) and not list(tmp_path.iterdir())


def test_loader_and_decoded_give_what_torchvision_does(folder, clips):
    torch, T = pytest.importorskip("torch"), pytest.importorskip("torchvision.transforms")
    import gdsio.torch

    transform = T.Compose([T.Resize(24), T.CenterCrop(20), T.ToTensor(), T.Normalize(0.5, 0.25)])
    frames = (reference(data)[indices] for data, indices in zip(clips.values(), SPREAD, strict=True))
    expected = torch.stack([torch.stack([transform(Image.fromarray(f)) for f in own]) for own in frames])
    options = {"frames": 4, "transform": transform, "device": "cpu"}
    with gdsio.torch.Loader(folder, 4, channels_last=True, **options) as loader:
        ((images, labels),) = loader
    assert images.shape == (4, 4, 3, 20, 20) and torch.equal(images, expected)
    assert loader.last.frame_indices.tolist() == SPREAD and labels.tolist() == [0, 0, 1, 1]
    samples = [{"mp4": data, "n": n} for n, data in enumerate([b"not a video at all", *clips.values()])]
    with gdsio.torch.decoded(torch.utils.data.DataLoader(samples, 5), "mp4", **options) as loader:
        (batch,) = loader
    assert torch.equal(batch["mp4"], expected) and batch["n"].tolist() == [1, 2, 3, 4]
    assert loader.last.frame_indices.tolist() == SPREAD
