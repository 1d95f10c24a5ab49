"""Single requests: an object's size and version, a range of its bytes, and the objects below a prefix."""

import os
from collections.abc import Callable, Iterator
from functools import partial
from hashlib import blake2b
from typing import Any, NamedTuple

import numpy as np

from gdsio._util.columns import Bytes
from gdsio._util.text import native
from gdsio._util.threads import Result
from gdsio.storage.remote.access import Access
from gdsio.storage.remote.config import most_retries
from gdsio.storage.remote.errors import ConflictError, MissingError, RangeError, TransferError
from gdsio.storage.remote.parallel import run_one
from gdsio.storage.remote.store import open_store

PAGE = 1000
NO_VERSION = 0  # the server sends neither an ETag nor a time

_HEAD_BYTES, _LAST_CHARACTER = 512, "\U0010fffd"
_MOST_TRANSFERS = 4
_LONG_COPY = 256 << 10
_RESTART = "put it back, or start again (for a job, use overwrite)"


class Object(NamedTuple):
    size: int
    version: int  # a digest of the ETag, or failing that of the time. It stands for a file's `mtime_ns`


Entries = list[tuple[str, Object]]  # by their paths from the folder that was listed


def _object(meta: dict[str, Any]) -> Object:
    return Object(meta["size"], _version(meta))


def _version(meta: dict[str, Any]) -> int:
    tag = (meta["e_tag"] or "").removeprefix("W/").strip('"')  # a list and a header may quote it differently
    if not tag and not meta["last_modified"].timestamp():  # obstore's value for a missing header
        return NO_VERSION
    return int.from_bytes(blake2b((tag or str(meta["last_modified"])).encode(), digest_size=8).digest()) >> 1


def _retried(access: Access, transfer: Callable[..., Result], *arguments: Any) -> Result:
    failures = 0
    while True:
        try:
            return run_one(partial(transfer, *arguments), access)
        except TransferError:
            if _is_last(failures := failures + 1, access):
                raise


def _is_last(failures: int, access: Access) -> bool:
    return failures >= _MOST_TRANSFERS or failures > most_retries(access.options)


def stat(url: str, access: Access) -> tuple[Object, bytes]:
    """An object and its first bytes. A signed URL allows GET, but not HEAD."""
    store, key = open_store(url, access)

    def get(**options: Any) -> tuple[Object, bytes]:
        with store.requests(url) as native_store:
            reply = native_store.get(key, options=options)
            found = _object(reply.meta)
            head = bytes(next(iter(reply.stream(_HEAD_BYTES)), b""))[:_HEAD_BYTES]
        if len(head) < min(found.size, _HEAD_BYTES):
            raise TransferError(f"cannot read {url}: the server sent less than it was asked for")
        return found, head

    try:
        return _retried(access, partial(get, range=(0, _HEAD_BYTES)))
    except RangeError:  # it is empty, or the server sends only whole files
        return _retried(access, get)


def fetch(url: str, access: Access, listed: Object, offset: int, target: Bytes) -> None:
    """Fill `target` from the object as it was listed."""
    try:
        _retried(access, _get, url, access, listed, offset, target)
    except MissingError:
        raise MissingError(
            f"cannot read {url}: it is gone since the sources were listed; {_RESTART}"
        ) from None
    except (RangeError, TransferError):
        if stat(url, access)[0].version != listed.version:  # the range lay past its new end
            raise _replaced(url) from None
        raise


def _get(url: str, access: Access, listed: Object, offset: int, target: Bytes) -> None:
    (store, key), size = open_store(url, access), len(target)
    try:
        reply = store.native.get(
            key, options={"range": (offset, offset + size)} if size < listed.size else None
        )
        if _version(meta := reply.meta) != listed.version:
            raise _replaced(url)
        # `stream` would hold less of the reply at once, but it clears and fills each piece under the GIL.
        data = reply.bytes() if meta["size"] == listed.size else None
    except BaseException as error:
        store.fail(error, url)
    if data is None or len(data) != size:
        raise TransferError(f"cannot read {url}: the server sent another size than was listed or asked for")
    if size < _LONG_COPY:
        target.data[:] = data
    else:  # NumPy releases the GIL
        target[:] = np.frombuffer(data, np.uint8)


def _replaced(url: str) -> ConflictError:
    return ConflictError(f"cannot read {url}: it was replaced after the sources were listed; {_RESTART}")


def list_below(folder: str, access: Access, after: str | None = None) -> Iterator[Entries]:
    """Every object below a prefix, a page at a time, or those that follow the subfolder `after`."""
    store, key = open_store(folder, access)
    last, failures = after and os.path.join(key, os.fsencode(after).decode(), _LAST_CHARACTER), 0

    def next_page() -> Any:
        with store.requests(folder, "list"):
            return next(pages, None)

    while True:
        try:
            with store.requests(folder, "list") as native_store:
                pages = iter(native_store.list(key or None, offset=last, chunk_size=PAGE))
            while page := run_one(next_page, access):
                last, failures = page[-1]["path"], 0
                yield _entries(key, page)
            return
        except TransferError:
            if _is_last(failures := failures + 1, access):
                raise


def list_level(folder: str, access: Access) -> tuple[Entries, list[str]]:
    """The objects directly below a prefix, and the names of its subfolders."""
    store, key = open_store(folder, access)

    def get() -> Any:
        with store.requests(folder, "list") as native_store:
            return native_store.list_with_delimiter(key or None)

    found = _retried(access, get)
    folders = [native(os.path.basename(path)) for path in found["common_prefixes"]]
    return _entries(key, found["objects"]), folders


def _entries(key: str, page: list[dict[str, Any]]) -> Entries:
    """Some tools mark a folder with an empty object, which is then listed under the prefix's own name."""
    start = len(key) + bool(key)
    return [(native(meta["path"][start:]), _object(meta)) for meta in page if len(meta["path"]) > start]
