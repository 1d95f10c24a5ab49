import json
import pickle
import subprocess
import sys
import warnings
import weakref

import numpy as np
import pytest

import gdsio
from tests.loading.sets import BAD, MEAN, SMALL, STD, assert_numbered, jpeg, numbered, running
from tests.outputs import environment, write_files, write_tar

pytestmark = pytest.mark.usefixtures("torch")


def as_levels(images):
    return (images * 255).round().permute(0, 2, 3, 1)


def test_it_gives_what_a_training_loop_expects(photos, torch, torch_backend):
    with gdsio.torch.Loader(photos, 8, **SMALL, **torch_backend) as loader:
        found = []
        for images, labels in loader:
            assert (images.dtype, labels.dtype) == (torch.float32, torch.int64)
            assert images.device.type == labels.device.type == torch_backend["device"]
            assert images.is_contiguous()
            classes, numbers = zip(*(key.split("/") for key in loader.last.keys), strict=True)
            assert labels.tolist() == [loader.dataset.class_to_idx[name] for name in classes]
            assert_numbered(as_levels(images), numbers, torch_backend)
            found.append(tuple(images.shape))
    assert found == [(8, 3, 12, 16), (6, 3, 12, 16)]
    assert (len(loader), len(loader.dataset), loader.dataset.classes) == (2, 14, ["10", "2", "Z", "a"])


def test_last_is_a_plain_batch_that_a_program_can_drop(tmp_path):
    tar = write_tar(tmp_path / "a.tar", {"a.jpg": jpeg(0), "a.txt": b"one", "b.jpg": jpeg(1)})
    with gdsio.torch.Loader(tar, decode=False, device="cpu") as loader:
        list(loader)
    assert type(loader.last) is gdsio.Batch and loader.last is loader.last
    assert loader.last.keys == ["a", "b"] and loader.last.fields[1] == {}
    assert bytes(loader.last.fields[0]["txt"]) == b"one"
    caption = weakref.ref(loader.last.fields[0]["txt"])
    loader.last = None
    assert loader.last is None and caption() is None


def test_it_equals_imagefolder_with_normalize(photos, torch, torch_backend):
    vision = pytest.importorskip("torchvision")
    steps = [vision.transforms.ToTensor(), vision.transforms.Normalize(MEAN, STD)]
    folder = vision.datasets.ImageFolder(photos, vision.transforms.Compose(steps))
    with gdsio.torch.Loader(photos, mean=MEAN, std=STD, **torch_backend) as loader:
        ((images, labels),) = loader
    assert loader.dataset.class_to_idx == folder.class_to_idx
    assert labels.tolist() == folder.targets
    most = 10 ** (-45 / 20) / min(STD) if torch_backend.get("codec") == "nvimgcodec" else 1e-6
    for image, (expected, _) in zip(images, folder, strict=True):
        assert (image.cpu() - expected).square().mean().sqrt() <= most


def test_bfloat16_and_channels_last_hold_the_same_values(shard, torch, torch_backend):
    def first(**options):
        options |= {"resize": 16, "mean": MEAN, "std": STD} | torch_backend
        return next(iter(gdsio.torch.Loader(shard, 22, **options)))[0]

    plain, fast = first(), first(dtype=torch.bfloat16, channels_last=True)
    assert plain.shape == (22, 3, 16, 16)  # cropped, by default
    assert fast.dtype == torch.bfloat16
    assert fast.is_contiguous(memory_format=torch.channels_last)
    assert torch.equal(fast, plain.to(torch.bfloat16))


def test_labels_stay_matched_through_rejects_and_padding(tmp_path, torch, torch_backend):
    path = write_tar(tmp_path / "a.tar", numbered(10, bad=[0, 1, 2, 4]))
    with gdsio.torch.Loader(path, 3, last_batch="pad", **SMALL, **torch_backend) as loader:
        held = [(*pair, loader.last.padded) for pair in loader]
    for images, labels, _ in held:
        assert labels.device == images.device
        assert_numbered(as_levels(images), labels, torch_backend)
    assert [labels.cpu()[~padded].tolist() for _, labels, padded in held] == [[], [3, 5], [6, 7, 8], [9]]


@pytest.mark.filterwarnings("error:The given NumPy array is not writable")
@pytest.mark.parametrize("memory", ["host", "gpu"])
def test_undecoded_images_are_tensors_of_bytes(shard, torch_backend, memory):
    if memory == "gpu" and torch_backend["device"] == "cpu":
        pytest.skip("needs a GPU")
    images, labels = next(iter(gdsio.torch.Loader(shard, 3, decode=False, memory=memory, **torch_backend)))
    assert [image.cpu().numpy().tobytes() for image in images] == list(map(jpeg, labels.tolist()))
    assert labels.is_cuda == images[0].is_cuda == (memory == "gpu")


def test_a_new_epoch_reshuffles_and_leaving_early_frees(shard, quick, real_workers):
    before = running()
    loader = gdsio.torch.Loader(shard, 11, shuffle=True, **SMALL, **quick)
    first, second = ([label for _, labels in loader for label in labels.tolist()] for _ in range(2))
    assert sorted(first) == sorted(second)
    assert first != second
    for _ in loader:
        break
    assert running() <= before


def test_collate_fn_keeps_captions_with_their_batch_when_the_caller_looks_ahead(tmp_path, torch_backend):
    files = {f"{n}.{field}": data for n in range(7) for field, data in [("jpg", jpeg(n)), ("txt", b"%d" % n)]}
    path = write_tar(tmp_path / "a.tar", files | {"3.jpg": BAD})

    def collate(batch):
        assert batch.labels.device == batch.images.device
        return batch.images, [int(fields["txt"]) for fields in batch.fields], batch.padded

    options = {"shuffle": True, "last_batch": "pad", **SMALL, **torch_backend}
    held = list(gdsio.torch.Loader(path, 3, collate_fn=collate, **options))
    for images, captions, _ in held:
        assert_numbered(as_levels(images), captions, torch_backend)
    real = np.concatenate([np.array(captions)[~padded] for _, captions, padded in held])
    assert sorted(real) == [0, 1, 2, 4, 5, 6]


def test_a_dataloaders_collate_fn_is_told_what_it_gets(shard, torch, quick):
    with pytest.raises(TypeError, match="not a list of samples"):
        list(gdsio.torch.Loader(shard, collate_fn=torch.utils.data.default_collate, **SMALL, **quick))


@pytest.mark.parametrize(
    ("options", "sizes"),
    [
        ({"drop_last": True}, [8, 8]),
        ({"drop_last": False}, [8, 8, 6]),
        ({"drop_last": False, "rank": 1, "world_size": 2}, [8, 8]),
        ({"last_batch": "keep", "rank": 2, "world_size": 3}, [7]),
    ],
)
def test_dataloaders_options_and_the_samplers_length(shard, quick, options, sizes):
    habits = {"num_workers": 8, "pin_memory": True, "persistent_workers": True, "prefetch_factor": 4}
    loader = gdsio.torch.Loader(shard, 8, **options, **habits, **SMALL, **quick)
    assert [len(labels) for _, labels in loader] == sizes
    assert (len(loader), len(loader.sampler)) == (len(sizes), sum(sizes))


def test_the_sampler_stands_for_its_loader(shard, quick):
    loader = gdsio.torch.Loader(shard, 8, **SMALL, **quick)
    loader.sampler.set_epoch(3)
    assert loader.state_dict()["epoch"] == 3
    assert pickle.loads(pickle.dumps(loader.sampler)).state_dict() == loader.state_dict()
    assert [len(labels) for _, labels in loader.sampler] == [8, 8, 6]


@pytest.mark.parametrize("sets_epoch", [False, True])
@pytest.mark.parametrize("random", [{"shuffle": True}, {"shuffle": "blocks"}, {"flip": 0.5}], ids=str)
def test_a_random_reader_in_a_worker_warns_that_it_would_repeat_itself(shard, torch, random, sets_epoch):
    reader = gdsio.Reader(shard, 22, **random, **SMALL, device="cpu", workers=1)

    class Orders(torch.utils.data.IterableDataset):
        def __iter__(self):
            with warnings.catch_warnings(record=True, action="always") as caught:
                (batch,) = reader
            yield batch.images.tobytes(), "".join(str(warning.message) for warning in caught)

    passes = []
    for epoch in range(2):
        if sets_epoch:
            reader.set_epoch(epoch)
        passes += torch.utils.data.DataLoader(Orders(), None, num_workers=1, multiprocessing_context="fork")
    (first, warned), (second, _) = passes
    assert (first == second) == ("at epoch 0" in warned) == (not sets_epoch)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"colate_fn": len}, "did you mean 'collate_fn'"),
        ({"collate_fn": "stack"}, "must be a function"),
        ({"sampler": [0]}, "needs none; .* `indices`, .* `weights` and `epoch_size`"),
        ({"num_samples": 9}, "did you mean 'epoch_size'"),
        ({"batch_sampler": [[0]]}, "gdsio.torch.decoded"),
        ({"target_transform": int}, "labels in .* collate_fn"),
        ({"generator": None}, "did you mean 'seed'"),
        ({"drop_last": True, "last_batch": "pad"}, "contradicts"),
        ({"drop_last": False, "last_batch": "drop"}, "contradicts"),
        ({"channels_last": True, "layout": "hwc"}, "leave layout out"),
        ({"rank": 2, "world_size": 2}, "less than world_size"),
    ],
)
def test_refusals(shard, options, message):
    with pytest.raises(gdsio.UsageError, match=message):
        gdsio.torch.Loader(shard, **options)


def test_two_real_ranks_finish_in_step_over_uneven_shards_with_bad_images(tmp_path):
    bad = [1, 2, 3, 8, 13, 21, 22]
    files = list(numbered(23, bad).items())
    (tmp_path / "shards").mkdir()
    for name, members in {"a": files[:2], "b": files[2:36], "c": files[36:]}.items():
        write_tar(tmp_path / "shards" / f"{name}.tar", dict(members))
    ranks = [
        subprocess.Popen(
            [sys.executable, "-m", "tests.loading.workers", rank, tmp_path],
            env=environment(GLOO_SOCKET_IFNAME="lo", OMP_NUM_THREADS="1"),
            stdout=subprocess.PIPE,
        )
        for rank in "01"
    ]
    try:
        first, second = (json.loads(rank.communicate(timeout=120)[0].splitlines()[-1]) for rank in ranks)
    finally:
        for rank in ranks:
            rank.kill()
    assert [rank.returncode for rank in ranks] == [0, 0]
    assert first["weights"] == second["weights"]
    assert first["epochs"][0] != first["epochs"][1]
    for own, other in zip(first["epochs"], second["epochs"], strict=True):
        assert len(own) == len(other) == first["length"] == second["length"] == 4
        assert sorted(label for batch in own + other for label in batch) == sorted(set(range(23)) - set(bad))
    assert {*first["rejects"], *second["rejects"]} == {f"{number}.jpg" for number in bad}
    assert (first["wrapped"], second["wrapped"]) == ([[0, 1], [2, 3], [4, 5]], [[2, 3]] * 3)


@pytest.mark.filterwarnings("ignore")
def test_lightning_trains_and_resumes_from_any_checkpoint(tmp_path, torch, quick):
    lightning = pytest.importorskip("lightning.pytorch")
    folder = write_files(tmp_path / "data", numbered(11))

    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.layer, self.seen, self.validated = torch.nn.Linear(3, 1), [], 0

        def training_step(self, batch):
            self.seen.append((self.current_epoch, batch[1].tolist(), batch[0].cpu().numpy().tobytes()))
            return self.layer(batch[0].mean((2, 3))).sum()

        def validation_step(self, batch):
            self.validated += len(batch[1])

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), lr=0.1)

    def fit(checkpoint=None, callbacks=()):
        model, options = Model(), {"resize": 8, "random_crop": True, **quick}
        trainer = lightning.Trainer(
            accelerator=quick["device"],
            devices=1,
            max_epochs=3,
            logger=False,
            callbacks=list(callbacks),
            enable_checkpointing=bool(callbacks),
            enable_progress_bar=False,
            enable_model_summary=False,
            limit_val_batches=1.0 if callbacks else 0,
            default_root_dir=tmp_path,
        )
        with gdsio.torch.Loader(folder, 4, shuffle=True, **options) as training:
            trainer.fit(model, training, gdsio.torch.Loader(folder, 6, **options), ckpt_path=checkpoint)
        return model

    save = lightning.callbacks.ModelCheckpoint
    whole = fit(
        callbacks=[
            save(tmp_path, "{step}", save_top_k=-1, every_n_train_steps=1),
            save(tmp_path, "{epoch}", save_top_k=-1),
        ]
    )
    orders = np.concatenate([labels for _, labels, _ in whole.seen]).reshape(3, 11)
    assert (np.sort(orders) == np.arange(11)).all()
    assert len(np.unique(orders, axis=0)) == 3
    assert whole.validated == 4 * 11  # with the sanity check
    for name, steps_done in [("step=4", 4), ("step=6", 6), ("epoch=0", 3)]:
        assert fit(tmp_path / f"{name}.ckpt").seen == whole.seen[steps_done:], name


@pytest.mark.parametrize(
    ("variables", "gpus", "ranks", "workers"),
    [
        ({"LOCAL_WORLD_SIZE": "2"}, 8, 16, 12),
        ({"LOCAL_RANK": "0", "NODE_RANK": "0"}, 8, 16, 3),
        ({"LOCAL_RANK": "0", "NODE_RANK": "0"}, 8, 2, 12),
        ({"SLURM_STEP_TASKS_PER_NODE": "4(x4)", "SLURM_CPUS_ON_NODE": "24"}, 1, 16, 6),
        ({"SLURM_STEP_TASKS_PER_NODE": "4(x4)", "SLURM_CPUS_ON_NODE": "96"}, 4, 16, 24),
    ],
    ids=["torchrun", "lightning", "lightning on some GPUs", "srun", "srun that binds"],
)
def test_the_ranks_of_a_node_divide_its_cores(monkeypatch, variables, gpus, ranks, workers):
    import torch

    from gdsio.torch._ranks import current_rank

    monkeypatch.setattr("os.environ", variables)
    monkeypatch.setattr("os.sched_getaffinity", lambda _: set(range(24)))
    monkeypatch.setattr(torch.cuda, "device_count", lambda: gpus)
    for name, value in {"is_initialized": True, "get_world_size": ranks, "get_rank": 0}.items():
        monkeypatch.setattr(torch.distributed, name, lambda value=value: value)
    assert 24 // current_rank().local_world_size == workers


def test_a_dataset_in_place_of_sources_is_pointed_to_decoded(torch):
    dataset = torch.utils.data.TensorDataset(torch.zeros(2))
    for given in (dataset, torch.utils.data.Subset(dataset, [0]), torch.utils.data.DataLoader(dataset)):
        with pytest.raises(gdsio.UsageError, match=rf"this {type(given).__name__}\..*gdsio.torch.decoded$"):
            gdsio.torch.Loader(given)
