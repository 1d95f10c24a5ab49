"""Parsing list files: plain paths, DALI's `path label`, CSV, TSV and JSON Lines."""

import csv
import json
import re
from collections.abc import Callable, Iterable, Iterator
from itertools import islice

from gdsio.errors import UsageError
from gdsio.sources.kinds import IMAGE_FORMATS, TAR_SUFFIXES
from gdsio.text import read_lines

# A line number, a path, a label and a caption. A missing value is empty.
Row = tuple[int, str, str, str]
Exists = Callable[[str], bool]

MAX_TITLE_LINES = 50

# Names for the path, the label and the caption, best first, in lower case with only their letters.
_PATHS = "path filepath imagepath imgpath relativepath fullpath filename imagefile imagename file image img"
_LABELS = "label class cls labelid classid labelname classname category target labels"
_CAPTIONS = "caption text txt description prompt captions"
_COLUMNS = _PATHS.split(), _LABELS.split(), _CAPTIONS.split()
_DELIMITERS = ",\t;|"
_SUFFIXES = "|".join(map(re.escape, [*(f".{name.decode()}" for name in IMAGE_FORMATS), *TAR_SUFFIXES]))
_FILE_NAME = re.compile(rf"""(?:{_SUFFIXES})(?:$|["'\s,;|])""", re.IGNORECASE)
_FILE_AND_DELIMITER = re.compile(rf'(?:{_SUFFIXES})"? *([,\t;|])', re.IGNORECASE)
_ENDS_AS_FILE = re.compile(rf'(?:{_SUFFIXES})"?$', re.IGNORECASE)
_NUMBER = re.compile(r"[-+]?\d[\d.,]*")


def parse_rows(path: str, exists: Exists) -> Iterator[Row]:
    """The rows of the list `path`, whose format is told from its content."""
    head = [line.strip("\n") for line in islice(read_lines(path), MAX_TITLE_LINES + 1)]
    first = next((line.strip() for line in read_lines(path) if line.strip()), "")
    if re.match(r'\[\s*(?:$|[{"\]])|\{$', first):
        raise UsageError(
            f"{path}: is one JSON document; a list needs JSON Lines, with an object on each line"
        )
    if re.match(r'\{\s*"', first) or path.lower().endswith((".jsonl", ".ndjson")):
        return _json_rows(path)
    start = next((place for place, line in enumerate(head) if _FILE_NAME.search(line)), None)
    if header := _find_header(head[:start]):
        return _table_rows(path, *header)
    match = None if start is None or exists(head[start].strip()) else _FILE_AND_DELIMITER.search(head[start])
    if match and start is not None:
        return _headless_rows(path, start, match[1])
    return _plain_rows(path, start or 0, exists)


def _letters(name: str) -> str:
    return re.sub(r"\(.*\)|\[.*\]|[\W_]", "", name.lower())


def _columns(names: Iterable[str]) -> list[int | None]:
    """Where the path, the label and the caption are among the names."""
    found = [_letters(name) for name in names]
    return [next((found.index(name) for name in known if name in found), None) for known in _COLUMNS]


def _find_header(lines: list[str]) -> tuple[int, str] | None:
    """The line that names the most known columns, a path among them, and its delimiter."""
    best, header = (0, 0), None
    for place, line in enumerate(lines):
        for delimiter in _DELIMITERS:
            names = line.split(delimiter)
            columns = _columns(names)
            score = sum(column is not None for column in columns), sum(map(bool, names))
            if columns[0] is not None and score > best:
                best, header = score, (place, delimiter)
    return header


def _cells(path: str, skip: int, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """The line number and cells of each row that is not empty."""
    quoted = delimiter != "\t" or _is_quoted_tsv(path, skip)
    reader = csv.reader(
        islice(read_lines(path), skip, None),
        delimiter=delimiter,
        quoting=csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE,
        skipinitialspace=True,
        strict=True,
    )
    line = skip
    try:
        for cells in reader:
            cells = [cell.strip() for cell in cells]
            if any(cells):
                yield line + 1, cells
            line = skip + reader.line_num
    except csv.Error as error:
        raise UsageError(f"{path}: line {line + 1}: {error}; check the quotes in that row") from error


def _is_quoted_tsv(path: str, skip: int) -> bool:
    """Spreadsheets quote a TSV's cells. Most other programs leave a quote as it is."""
    if not any('"' in line for line in read_lines(path)):
        return False
    try:
        rows = csv.reader(islice(read_lines(path), skip, None), delimiter="\t", strict=True)
        # A stray quote would swallow the rows after it.
        return not any("\n" in cell and "\t" in cell for cells in rows for cell in cells)
    except csv.Error:
        return False


def _table_rows(path: str, skip: int, delimiter: str) -> Iterator[Row]:
    rows = _cells(path, skip, delimiter)
    _, header = next(rows)
    columns = _columns(header)
    names = [_letters(name) for name in header]
    for column in columns:
        if column is not None and names.count(names[column]) > 1:
            raise UsageError(f'{path}: line {skip + 1} has two columns named "{header[column]}"; rename one')
    width = len(header)
    file, label, caption = (width if column is None else column for column in columns)
    for line, cells in rows:
        if any(cells[width:]):
            raise UsageError(
                f"{path}: line {line} has {len(cells)} cells but the header has {width}; "
                f"put quotes around a cell that holds {delimiter!r}"
            )
        is_comment = cells[0].startswith("# ") and not _FILE_NAME.search(cells[0])
        if cells != header and not is_comment:
            cells += [""] * (width + 1 - len(cells))
            yield line, cells[file], cells[label], cells[caption]


def _headless_rows(path: str, skip: int, delimiter: str) -> Iterator[Row]:
    """With no header, only a path and a number can be told apart."""
    for line, (file, *rest) in _cells(path, skip, delimiter):
        label = rest[0] if rest else ""
        if any(rest[1:]) or (label and not _NUMBER.fullmatch(label)):
            raise UsageError(
                f"{path}: line {line} has several columns, and no header names a path column; "
                f"add a header such as {delimiter.join(('path', 'label', 'caption'))!r}"
            )
        yield line, file, label, ""


def _plain_rows(path: str, first_file: int, exists: Exists) -> Iterator[Row]:
    for number, line in enumerate(read_lines(path), 1):
        file, label = line.strip(), ""
        if not file:
            continue
        if file[0] == "#" or not _ENDS_AS_FILE.search(file, max(0, len(file) - 10)):
            *start, last = file.rsplit(None, 1)
            labelled = bool(start) and bool(_ENDS_AS_FILE.search(start[0]))
            if (file[0] == "#" or not labelled) and not exists(file):
                labelled = labelled or (bool(start) and last.isdigit())
                is_title = number <= first_file and (" " in file or "/" not in file)
                if (is_title or file[0] == "#") and not (labelled and exists(start[0])):
                    continue
            if labelled:
                file, label = start[0], last
        yield number, file[1:-1] if file[0] == file[-1] == '"' else file, label, ""


def _json_rows(path: str) -> Iterator[Row]:
    names: tuple[str, ...] = ()
    keys: list[str | None] = [None] * 3
    for number, line in enumerate(read_lines(path), 1):
        if line.isspace():
            continue
        where = f"{path}: line {number}"
        try:
            record = json.loads(line)
        except (ValueError, RecursionError) as error:
            raise UsageError(
                f"{where} is not valid JSON: {getattr(error, 'msg', 'it is too large')}"
            ) from error
        if not isinstance(record, dict):
            raise UsageError(f'{where} is not a JSON object such as {{"path": "a.jpg"}}')
        if tuple(record) != names:
            is_first, names = not names, tuple(record)
            keys = [None if column is None else names[column] for column in _columns(names)]
            if is_first and keys[0] is None:
                raise UsageError(f'{where} has no "path"; its keys are {", ".join(names[:10])}')
        file, label, caption = (_json_value(where, key, record.get(key)) for key in keys)
        yield number, file, label.strip(), caption


def _json_value(where: str, key: str | None, value: object) -> str:
    if isinstance(value, list | dict):
        raise UsageError(f'{where}: "{key}" holds several values, and gdsio takes one')
    text = "" if value is None else str(value)
    try:
        if b"\0" not in text.encode(errors="surrogateescape"):
            return text
    except UnicodeEncodeError:
        pass
    raise UsageError(f'{where}: "{key}" holds a NUL or half of a surrogate pair')
