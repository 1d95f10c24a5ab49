import os
import re
from pathlib import Path

import pytest

import gdsio
from gdsio._util import linux


def test_nothing_uses_what_condas_python_lacks():
    lacking = re.compile(
        r"\b(os\.(memfd_create|RWF_|MFD_|pidfd_|copy_file_range|getrandom)|fcntl\.F_\w+SEALS)"
    )
    paths = Path(gdsio.__file__).parent.rglob("*.py")
    assert [path for path in paths if lacking.search(path.read_text())] == []


def test_a_memory_file_grows_and_is_not_inherited():
    with linux.memory_file("test") as file:
        os.pwrite(file.fileno(), b"abc", 5)
        assert file.read() == bytes(5) + b"abc" and not os.get_inheritable(file.fileno())


def test_reading_a_byte_without_waiting_is_what_os_does(tmp_path):
    if not hasattr(os, "RWF_NOWAIT"):
        pytest.skip("this Python has nothing to compare with")

    def outcome(read, *arguments):
        try:
            return read(*arguments)
        except OSError as error:
            return type(error), error.errno

    (tmp_path / "file").write_bytes(b"abc")
    with (tmp_path / "file").open("rb") as on_disk, linux.memory_file("test") as in_memory:
        for descriptor in (on_disk.fileno(), in_memory.fileno(), -1):
            for offset in (2, 1 << 33):
                expected = outcome(os.preadv, descriptor, [bytearray(1)], offset, os.RWF_NOWAIT)
                assert outcome(linux.read_byte_now, descriptor, offset) == expected
