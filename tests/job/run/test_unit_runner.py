"""How often a job unpacks its compressed tars, how many copies it keeps, and when it reports progress."""

import gzip
from collections import Counter

import pytest

import gdsio
from gdsio.job.run.unit_runner import UnitRunner
from gdsio.sources.tar.unpack import Unpacker
from tests.images import encoded, photo
from tests.job import jobs
from tests.outputs import write_tar


@pytest.mark.parametrize("shuffle", [None, 1])
def test_each_tar_is_unpacked_once_however_units_are_handed_out(tmp_path, monkeypatch, shuffle):
    for number in range(6):
        tar = write_tar(
            tmp_path / f"{number}.tar", {f"{number}{key}.jpg": encoded(photo(16, 16)) for key in "abcd"}
        )
        tar.write_bytes(gzip.compress(tar.read_bytes()))
    unpacked, kept, unpack, convert = Counter(), [], Unpacker._unpack, UnitRunner.convert

    def counted(unpacker, container, *rest):
        unpacked[container.path] += 1
        return unpack(unpacker, container, *rest)

    def two_at_a_time(runner, units, on_progress):
        for start in range(0, len(units), 2):
            stats = convert(runner, units[start : start + 2], on_progress)
            kept.append(len(list(tmp_path.glob("out/.gdsio/**/unpacked-*.tar"))))
        return stats

    monkeypatch.setattr(Unpacker, "_unpack", counted)
    monkeypatch.setattr(UnitRunner, "convert", two_at_a_time)
    sources = sorted(tmp_path.glob("*.tar"))
    assert gdsio.convert(sources, tmp_path / "out", device="cpu", workers=1, shuffle=shuffle).converted == 24
    assert list(unpacked.values()) == [1] * 6
    assert kept[-1] == (6 if shuffle else 0)


def test_progress_is_not_held_back_for_later_batches(photos, dest, monkeypatch):
    def one_at_a_time(runner, batches):
        for number, batch in enumerate(converted(runner, batches)):
            jobs.wait_until(lambda number=number: len(list(dest.glob("*.tar"))) >= number - 1)
            seen.append(steps[-1])
            yield batch

    steps, seen, converted = [], [], UnitRunner._converted
    monkeypatch.setattr(UnitRunner, "_converted", one_at_a_time)
    jobs.convert(photos, dest, shard_samples=1, progress=lambda done, _: steps.append(done))
    assert seen[-1] >= 2 and steps[-1] == 10
