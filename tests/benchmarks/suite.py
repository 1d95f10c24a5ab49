"""Every case of the benchmark, the most wanted first. A name is GROUP/VARIANT, and a group shares a job."""

import itertools
from typing import NamedTuple

from tests.benchmarks.measuring import BATCH
from tests.benchmarks.workspace import Data

CODECS = ("nvimgcodec", "resident")
REPEATS = 3
# Each group's headline cases, which take turns for REPEATS rounds.
HEADLINES = {
    "photo": ("pillow", "nvimgcodec", "resident long"),
    "loader": ("dali", *CODECS),
    "mix loader": ("dali", *CODECS),
    "randaugment": ("dali", *CODECS),
}
_GDSIO, _POOL = "jobs.with_gdsio", "jobs.with_pool"
_SMALL, _LARGE, _PILLOW = {"side": 256}, {"side": 1600}, {"library": "pillow"}


class Case(NamedTuple):
    name: str
    function: str
    data: Data
    arguments: dict


class Suite:
    """Without a GPU, the CPU stands in for both codecs. That only shows that the cases run."""

    def __init__(self, images, seconds, steps, example, has_gpu):
        self._images, self._timed, self._has_gpu = images, {"seconds": seconds}, has_gpu
        self._steps, self._example = steps, example
        self._tars, self._loose = Data("tars", images), Data("loose", images)

    def cases(self):
        parts = (
            self._training,
            self._cold_disk,
            self._containers,
            self._video,
            self._converting,
            self._loading,
            self._mixed_data,
            self._start_up,
            self._stages,
            self._memory,
        )
        return [Case(*case) for part in parts for case in part()]

    def schedule(self):
        """The cases in the order of running, with a headline case once for each of its rounds."""
        named = {case.name: case for case in self.cases()}
        rounds = [
            [named.pop(f"{group}/{each}") for each in own] * REPEATS for group, own in HEADLINES.items()
        ]
        return [*itertools.chain(*rounds), *named.values()]

    def _part(self, kind, divisor):
        return Data(kind, max(self._images // divisor, 1))

    def _hardware(self, codec):
        return {"device": "cuda", "codec": codec} if self._has_gpu else {"device": "cpu"}

    def _training(self):
        data, example = Data("learnable", self._steps * BATCH), {"options": self._example}
        yield "imagenet/dataloader", "training.with_dataloader", data, example
        for codec in CODECS:
            yield f"imagenet/{codec}", "training.with_loader", data, example | {"codec": codec}
        yield "imagenet/dataloader reshuffled", "training.with_dataloader", data, example | {"order": 1}

    def _cold_disk(self):
        cold, resident = Data("cold", 3 * self._images), self._hardware("resident")
        yield "cold/cat", "cold.with_cat", cold, {}
        yield "cold/convert", "cold.with_convert", cold, resident
        yield "cold/shuffled", "cold.with_reader", cold, resident | {"shuffle": True}
        yield "cold/blocks", "cold.with_reader", cold, resident | {"shuffle": "blocks"}

    def _containers(self):
        loader = "containers.with_loader"
        tars, parquet, zips, snappy = (self._part(kind, 5) for kind in ("tars", "parquet", "zips", "snappy"))
        yield "containers/datasets", "containers.with_datasets", snappy, self._timed
        for codec in CODECS:
            full, blocks = (self._timed | {"codec": codec, "shuffle": each} for each in (True, "blocks"))
            yield f"containers/{codec} tar", loader, tars.x(4), full
            yield f"containers/{codec} tar blocks", loader, tars.x(4), blocks
            yield f"containers/{codec} parquet blocks", loader, parquet.x(4), blocks
            yield f"containers/{codec} zip", loader, zips.x(4), full
            yield f"containers/{codec} snappy", loader, snappy, full

    def _video(self):
        device = {"device": "cuda" if self._has_gpu else "cpu"}
        timed = device | {"seconds": 1.5 * self._timed["seconds"]}
        for size in ("720p", "256p"):
            for name in ("pyav", "opencv"):
                yield f"video {size}/{name}", "video.with_dataloader", Data(size), timed | {"name": name}
            yield f"video {size}/gdsio", "video.with_reader", Data(size), timed
            yield f"video {size}/gdsio on 4 cores", "video.with_reader", Data(size), timed | {"cores": 4}
        yield "video memory/gdsio", "video.one_epoch", Data("mixed clips"), device

    def _converting(self):
        tars, camera, peer = self._tars, self._part("camera", 100), _SMALL | {"limit": self._images // 4}
        yield "photo/pillow", _POOL, tars, peer | _PILLOW
        yield "photo/opencv", _POOL, tars, peer | {"library": "opencv"}
        yield "photo/torchvision", "jobs.with_torchvision", tars, peer
        yield "photo/cpu", _GDSIO, tars, peer | {"device": "cpu"}
        yield "camera/pillow", _POOL, camera, _LARGE | _PILLOW | {"limit": 600}
        for codec, times in zip(CODECS, (4, 12), strict=True):
            gpu = self._hardware(codec)
            yield f"photo/{codec}", _GDSIO, tars, _SMALL | gpu
            yield f"photo/{codec} loose", _GDSIO, self._loose, _SMALL | gpu
            yield f"camera/{codec}", _GDSIO, camera.x(times), _LARGE | gpu
        resident = self._hardware("resident")
        yield "photo/resident long", _GDSIO, tars.x(40), _SMALL | resident
        yield "photo/resident on 4 cores", _GDSIO, tars.x(2), _SMALL | resident | {"cores": 4}
        yield "photo/resident warm", "startup.in_warm_process", tars.x(32), resident

    def _loading(self):
        tars, loose, timed = self._tars.x(4), self._loose, self._timed
        for group, module, job in (
            ("loader", "loaders", "crop"),
            ("randaugment", "augment", "randaugment"),
            ("dino", "augment", "dino"),
            ("stretch", "loaders", "stretch"),
        ):
            yield f"{group}/dataloader", f"{module}.with_dataloader", loose, timed | {"job": job}
            for codec in CODECS:
                yield f"{group}/{codec}", f"{module}.with_loader", tars, timed | {"job": job, "codec": codec}
        yield "loader/dali", "dali.with_dali", self._tars, timed
        yield "randaugment/dali", "dali.with_dali", self._tars, timed | {"randaugment": True}
        masked = self._part("masked", 2)
        yield "masks/dataloader", "masks.with_dataloader", masked, timed
        for codec in CODECS:
            own = timed | {"codec": codec}
            yield f"masks/{codec}", "masks.with_loader", masked, own
            yield f"loader/{codec} loose", "loaders.with_loader", loose, own | {"job": "crop"}
            yield f"loader/decoded {codec}", "loaders.with_decoded", loose, own | {"job": "crop"}
            for name in ("plain", "weighted", "bucketed"):
                yield f"sampling/{codec} {name}", "sampling.with_loader", tars, own | {"case": name}
        yield "training/resnet50", "loaders.resnet_step", self._tars, {"steps": 60}

    def _mixed_data(self):
        mix, resident = self._part("mix", 5), self._hardware("resident")
        yield "mix loader/dali", "dali.with_dali", mix, self._timed
        for codec in CODECS:
            crops = self._timed | {"job": "crop", "codec": codec}
            yield f"mix loader/{codec}", "loaders.with_loader", mix.x(4), crops
        progressive, png = self._part("progressive", 5), self._part("png", 20)
        for data in (mix.x(9), progressive.x(16), png.x(30)):
            yield f"{data.kind}/pillow", _POOL, data, _SMALL | _PILLOW | {"limit": self._images // 10}
            for codec in CODECS:
                yield f"{data.kind}/{codec}", _GDSIO, data, _SMALL | self._hardware(codec)
            yield f"{data.kind}/resident 10x", _GDSIO, data.x(10 * data.times), _SMALL | resident
        camera = self._part("progressive camera", 500)
        yield "progressive camera/pillow", _POOL, camera, _LARGE | _PILLOW
        yield "progressive camera/resident", _GDSIO, camera.x(8), _LARGE | resident
        yield "rare large/resident", _GDSIO, self._part("rare large", 10).x(8), _SMALL | resident

    def _start_up(self):
        for codec in CODECS:
            yield f"start/{codec}", "startup.whole_process", Data("loose", 200), self._hardware(codec)

    def _stages(self):
        photo, camera = {"resize": 256}, {"resize": 1600, "fit": "crop"}
        yield "codec/photo", "parts.codecs", self._tars, {"count": 1000, "pixels": photo}
        yield "codec/camera", "parts.codecs", self._part("camera", 100), {"count": 32, "pixels": camera}
        yield "storage/kvikio", "parts.storage", self._tars, {}

    def _memory(self):
        huge, cpu = self._part("huge", 5), _SMALL | {"device": "cpu"}
        for codec in CODECS:
            yield f"memory/{codec}", _GDSIO, huge, _SMALL | self._hardware(codec)
            yield f"memory/{codec} 10x", _GDSIO, huge.x(10), _SMALL | self._hardware(codec)
        yield "memory/cpu", _GDSIO, huge, cpu | {"limit": self._images // 10}
        yield "memory/cpu 10x", _GDSIO, huge.x(5), cpu
        # Two windows are most of this memory. They are even, so `--images` should about fill a whole number.
        parquet = Data("parquet", self._images)
        epoch = self._timed | {"codec": "resident", "shuffle": "blocks", "whole_epoch": True}
        yield "rows/parquet", "containers.with_loader", parquet, epoch
        yield "rows/parquet 10x", "containers.with_loader", parquet.x(10), epoch
