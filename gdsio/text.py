"""Users' text: reading it as their programs saved it, and showing it safely."""

import codecs

from gdsio.errors import UsageError

# UTF-32 comes first because its little-endian mark begins with UTF-16's.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_SAMPLE_BYTES = 4096


def read_text(path: str) -> str:
    """A UTF-8, UTF-16 or UTF-32 file, with no byte-order mark and with "\\n" ending its lines."""
    try:
        with open(path, "rb") as file:
            text = _decode(file.read(), path)
    except (FileNotFoundError, PermissionError, IsADirectoryError, NotADirectoryError) as error:
        raise UsageError(f"{path}: {error.strerror}") from error
    if "\0" in text:
        raise UsageError(f"{path}: is not a text file: it holds NUL bytes")
    # Files that were joined end to end have a mark at each seam, and DOS tools end theirs with Ctrl-Z.
    text = text.lstrip("\ufeff").removesuffix("\x1a").replace("\r\n", "\n").replace("\r", "\n")
    return text.replace("\n\ufeff", "\n")


def looks_like_text(head: bytes) -> bool:
    """Whether a file that begins with `head` is text in some encoding."""
    return not any(character < "\t" for character in head.decode(_encoding_of(head), "replace"))


def printable(text: str) -> str:
    """`text` on one line, with control characters and undecodable bytes written as escapes."""
    return text if text.isprintable() else "".join(map(_escape, text))


def _escape(character: str) -> str:
    if character.isprintable():
        return character
    if "\udc80" <= character <= "\udcff":  # how Python holds a byte that is not UTF-8
        return f"\\x{ord(character) - 0xDC00:02x}"
    return character.encode("unicode_escape").decode()


def _encoding_of(data: bytes) -> str:
    for mark, encoding in _MARKS:
        if data.startswith(mark):
            return encoding
    # In UTF-16, every ASCII character has a zero byte on the same side.
    head = data[:_SAMPLE_BYTES]
    even, odd = head[0::2].count(0), head[1::2].count(0)
    if max(even, odd) > len(head) // 16 + 4 * min(even, odd):
        return "utf-16-be" if even > odd else "utf-16-le"
    return "utf-8"


def _decode(data: bytes, path: str) -> str:
    encoding = _encoding_of(data)
    try:
        return data.decode(encoding)
    except UnicodeDecodeError as error:
        line = data[: error.start].decode(encoding, "replace").count("\n") + 1
        raise UsageError(
            f"{path}: line {line} is not {encoding.upper()} (byte 0x{data[error.start]:02x}), and its "
            'encoding cannot be told; save the file as UTF-8 (in Excel, "CSV UTF-8")'
        ) from error
