"""What other processes run. `python -m tests.loading.workers RANK FOLDER` is one of two training ranks."""

import datetime
import json
import sys
import warnings
from pathlib import Path

import psutil

import gdsio
from tests.loading.sets import SMALL, assert_numbered, jpeg


class Decoding:
    """A Dataset that makes its Decoder in `__init__`, and also gives what it warned of and started."""

    def __init__(self, count, same=False, **options):
        self.count, self.same, self.decoder = count, same, gdsio.Decoder(**options)

    def __len__(self):
        return self.count

    def __getitem__(self, number):
        with warnings.catch_warnings(record=True, action="always") as caught:
            image = self.decoder([jpeg(0 if self.same else number)]).images[0]
        return image, "".join(str(warning.message) for warning in caught), len(psutil.Process().children())


def train(rank, folder):
    import torch

    options = {**SMALL, "dtype": "uint8", "layout": "hwc", "device": "cpu", "workers": 1}
    loader = gdsio.torch.Loader(folder / "shards", 3, shuffle=True, **options)  # before there are ranks
    patience = datetime.timedelta(seconds=60)
    torch.distributed.init_process_group("gloo", (folder / "store").as_uri(), patience, 2, rank)
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(3, 1))
    optimiser = torch.optim.SGD(model.parameters(), lr=1e-3)

    def step(images, labels):
        assert_numbered(images, labels, {})
        model(images.float().mean((1, 2)) / 255).sum().backward()  # waits for the other rank
        optimiser.step()

    length, epochs = len(loader), []
    for epoch in range(2):
        loader.sampler.set_epoch(epoch)
        epochs.append([])
        for images, labels in loader:
            step(images, labels)
            epochs[-1].append(labels[~loader.last.padded].tolist())
    samples = [(b"bad" if rank and number in (0, 1, 4, 5) else jpeg(number), number) for number in range(6)]
    wrapped = []
    for images, labels in gdsio.torch.decoded(torch.utils.data.DataLoader(samples, 2), **options):
        step(images, labels)
        wrapped.append(labels.tolist())
    torch.distributed.barrier()
    torch.distributed.destroy_process_group()
    rejects, weights = [reject.member for reject in loader.rejects], model.module.weight.tolist()
    return {"length": length, "epochs": epochs, "rejects": rejects, "wrapped": wrapped, "weights": weights}


if __name__ == "__main__":
    print(json.dumps(train(int(sys.argv[1]), Path(sys.argv[2]))))
