import pytest

from gdsio.errors import UsageError
from gdsio.text import printable, read_text

TEXT = 'resize = 256\nbackground = "白 é"\n'


@pytest.mark.parametrize("mark", ["", "\ufeff"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])
def test_every_encoding_reads_the_same(tmp_path, mark, newline, encoding):
    (tmp_path / "a").write_bytes((mark + TEXT.replace("\n", newline)).encode(encoding))
    assert read_text(str(tmp_path / "a")) == TEXT


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ("a\ncafé\n".encode("cp1252"), r"line 2 is not UTF-8 \(byte 0xe9\).*save the file as UTF-8"),
        (TEXT.encode("utf-16")[:-1], "is not UTF-16"),
        (b"ab\0\0cd", "not a text file"),
        (None, "No such file"),
    ],
)
def test_what_cannot_be_read_is_named(tmp_path, data, message):
    if data:
        (tmp_path / "a").write_bytes(data)
    with pytest.raises(UsageError, match=message):
        read_text(str(tmp_path / "a"))


def test_printable():
    assert printable("é 日[b]\\") == "é 日[b]\\"
    assert printable("a\n\x1b[2J\udcff\u202e") == r"a\n\x1b[2J\xff\u202e"
