"""The cases' datasets, each built when it is first needed and removed after its last use."""

import io
import shutil
from typing import NamedTuple

from PIL import Image

from tests.benchmarks import inputs


class Data(NamedTuple):
    """`count` samples of a kind. With `times`, its files are linked so often, which takes no more memory."""

    kind: str
    count: int = 1
    times: int = 1

    def x(self, times):
        return self._replace(times=times)


class Workspace:
    def __init__(self, memory, disk, photos):
        self._memory, self._disk, self._photos, self._built = memory, disk, photos, {}

    def root(self, data):
        return self._disk if data.kind == "cold" else self._memory

    def folder(self, data):
        if data not in self._built:
            folder = self.root(data) / "-".join(map(str, data))
            if data.times > 1:
                inputs.link_files(folder, self.folder(data.x(1)), data.times)
            else:
                _build(folder, data.kind, self._photos, data.count)
            self._built[data] = folder
        return self._built[data]

    def keep_only(self, needed):
        for data in self._built.keys() - {*needed, *(each.x(1) for each in needed)}:
            shutil.rmtree(self._built.pop(data))


def _build(folder, kind, photos, count):
    match kind:
        case "tars" | "cold":
            inputs.make_tars(folder, photos, count)
        case "loose":
            inputs.make_folder(folder, photos, count)
        case "learnable":
            inputs.make_learnable_folders(folder, photos, count)
        case "masked":
            inputs.make_masked_folders(folder, photos, count)
        case "zips":
            inputs.make_zips(folder, photos, count)
        case "parquet" | "snappy":
            inputs.make_parquet(folder, photos, count, snappy=kind == "snappy")
        case "camera" | "progressive camera":
            inputs.make_tars(folder, inputs.camera_photos(photos, progressive=kind != "camera"), count, 100)
        case "mix":
            inputs.make_tars(folder, inputs.web_mix(photos), count)
        case "progressive" | "png":
            inputs.make_tars(folder, inputs.saved_as(kind, photos), count)
        case "rare large":
            (large,) = inputs.camera_photos(photos, 1, progressive=True)
            inputs.make_tars(folder, _one_in_a_thousand(large, photos), count)
        case "huge":
            large = Image.open(io.BytesIO(inputs.camera_photos(photos, 1)[0])).resize((8660, 5774))
            large.save(file := io.BytesIO(), "JPEG", quality=90)
            inputs.make_tars(folder, _one_in_a_thousand(file.getvalue(), photos), count)
        case "720p" | "256p":
            from tests.benchmarks import video

            video.make_clips(folder, kind)
        case "mixed clips":
            from tests.benchmarks import video

            video.make_mixed_clips(folder)
        case _:
            raise ValueError(f"no dataset is called {kind}")


def _one_in_a_thousand(rare, photos):
    return [*(photos * 999)[:999], rare]
