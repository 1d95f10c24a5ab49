import ctypes
import os
import platform

import numpy as np
import pytest

from gdsio._util.columns import Spans, bounds_of
from gdsio._util.threads import Threads
from gdsio.storage.local import aio, small_reads, uring
from gdsio.storage.ranges import File, Folder, Ranges


def skip_where_aio_is_forbidden():
    """Asks the kernel directly, so that a fault in `aio` cannot turn into a skip."""
    if not (calls := {"x86_64": (206, 209, 207), "aarch64": (0, 2, 1)}.get(platform.machine())):
        pytest.skip(f"gdsio does not use io_submit on {platform.machine()}")
    setup, submit, destroy = calls
    syscall, context = ctypes.CDLL(None, use_errno=True).syscall, ctypes.c_ulong()
    if syscall(setup, aio.MOST_READS, ctypes.byref(context)) or syscall(
        submit, context, ctypes.c_long(), None
    ):
        pytest.skip(f"the kernel forbids io_submit: {os.strerror(ctypes.get_errno())}")
    syscall(destroy, context)


@pytest.fixture
def read_plainly(monkeypatch):
    """The numbers of the files that were read without io_submit."""
    numbers, read_into = set(), small_reads.read_into

    def record(reads, *arguments):
        numbers.update(reads.file.tolist())
        return read_into(reads, *arguments)

    monkeypatch.setattr(small_reads, "read_into", record)
    return numbers


def write_files(folder, contents):
    files = []
    for number, data in enumerate(contents):
        (path := folder / str(number)).write_bytes(data)
        files.append(
            File(os.fsencode(path), len(data), path.stat().st_mtime_ns, Folder.at(str(folder)), None)
        )
    return files


@pytest.mark.parametrize("way", ["cached", "cold", "remote", "forbidden"])
def test_every_way_of_reading_gives_the_same_bytes_and_verdicts(tmp_path, monkeypatch, read_plainly, way):
    if way in ("cached", "cold"):
        skip_where_aio_is_forbidden()
    monkeypatch.setattr(small_reads, "_usual_state", lambda _: "cold" if way == "forbidden" else way)
    if way == "forbidden":
        monkeypatch.setattr(aio, "_take_context", lambda: 0)
    random = np.random.default_rng(0)
    contents = [random.bytes(1000) for _ in range(400)]
    files = write_files(tmp_path, contents)
    (tmp_path / "5").unlink()
    os.truncate(tmp_path / "300", 10)
    os.utime(tmp_path / "399", ns=(1, 1))
    file = np.repeat(np.arange(400), 2)
    reads = Ranges(files, file, random.integers(0, 500, 800), random.integers(0, 500, 800))
    bounds = bounds_of(reads.sizes)
    buffer = np.zeros(bounds[-1], np.uint8)

    failures = small_reads.read_small(reads, buffer, bounds[:-1])

    assert {number: reason.code for number, reason in failures.items()} == {
        5: "missing",
        300: "changed",
        399: "changed",
    }
    for number, offset, got in zip(
        file, reads.offsets, Spans(buffer, bounds[:-1], reads.sizes).tolist(), strict=True
    ):
        assert number in failures or got == contents[number][offset : offset + len(got)]
    if way in ("cached", "cold"):  # the missing file takes the others of its call with it
        together = aio.MOST_READS if way == "cached" else aio.MOST_READS // 2  # cold ones are cut by reads
        assert {5, 300, 399} <= read_plainly <= {*range(together), 300, 399}
    else:
        assert read_plainly == set(range(400))


@pytest.mark.parametrize("state", ["cached", "cold"])
def test_io_submit_alone_reads_sound_files(tmp_path, monkeypatch, read_plainly, state):
    skip_where_aio_is_forbidden()
    monkeypatch.setattr(small_reads, "_usual_state", lambda _: state)
    count = aio.MOST_READS + 10
    contents = np.random.default_rng(0).integers(0, 256, (count, 100), np.uint8)
    files = write_files(tmp_path, map(bytes, contents))
    for file in files[::20] if state == "cold" else ():
        with open(file.path, "rb") as opened:
            os.fsync(opened)
            os.posix_fadvise(opened.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    reads = Ranges(files, np.arange(count), np.full(count, 30), np.full(count, 70))
    buffer = np.zeros(count * 70, np.uint8)

    assert small_reads.read_small(reads, buffer, np.arange(count) * 70) == {}

    assert not read_plainly
    np.testing.assert_array_equal(buffer.reshape(count, 70), contents[:, 30:])


@pytest.mark.parametrize("pieces", [1, 7], ids=["loose files", "archives"])
def test_io_uring_gives_the_same_verdicts(tmp_path, monkeypatch, read_plainly, pieces):
    parameters = (ctypes.c_uint32 * 30)()
    if (ring := ctypes.CDLL(None).syscall(425, 1, parameters)) < 0:
        pytest.skip("the kernel forbids io_uring")
    os.close(ring)
    if not parameters[5] & 1 << 12:
        pytest.skip("needs Linux 5.17")
    monkeypatch.setattr(small_reads, "_usual_state", lambda _: "cached")
    monkeypatch.setattr(small_reads, "read_many", None)
    if pieces > 1:
        monkeypatch.setattr(small_reads, "_LONG_COPY", 10)
        monkeypatch.setattr(small_reads, "_MANY_CORES", 1)
    count = 3 * uring.MOST_FILES + 10  # its queues wrap round
    contents = np.random.default_rng(0).integers(0, 256, (count, 100), np.uint8)
    files = write_files(tmp_path, map(bytes, contents))
    for number in (5, 6, 7, 2100):
        (tmp_path / str(number)).unlink()
    os.mkfifo(tmp_path / "6")
    (tmp_path / "7").mkdir()
    os.truncate(tmp_path / "1300", 10)
    os.utime(tmp_path / "3081", ns=(1, 1))
    file, size = np.arange(count).repeat(pieces), 70 // pieces
    reads = Ranges(files, file, np.tile(np.arange(30, 100, size), count), np.full(len(file), size))
    buffer, descriptors = np.zeros(count * 70, np.uint8), set(os.listdir("/proc/self/fd"))

    with Threads(1, "test") as thread:
        failures = thread.submit(small_reads.read_small, reads, buffer, np.arange(len(file)) * size).result()

    codes = {5: "missing", 6: "changed", 7: "unreadable", 1300: "changed", 2100: "missing", 3081: "changed"}
    assert {number: reason.code for number, reason in failures.items()} == codes
    assert read_plainly == set(codes)
    good = np.delete(np.arange(count), list(codes))
    np.testing.assert_array_equal(buffer.reshape(count, 70)[good], contents[good, 30:])
    assert len(os.listdir("/proc/self/fd")) <= len(descriptors)
