"""Tars as a source."""

import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain

from gdsio._util.text import first_few
from gdsio._util.threads import Item
from gdsio.catalog import file_types
from gdsio.catalog.builder import Chunk
from gdsio.catalog.notes import Note
from gdsio.catalog.table import MAX_MEMBER_BYTES, Container
from gdsio.errors import Reason, RejectCode
from gdsio.sources import archives
from gdsio.sources.archives import EMPTY, file_of, stat_archive
from gdsio.sources.chunks import describes_tars
from gdsio.sources.class_files import add_job_classes, is_job
from gdsio.sources.folder.disk import DISK
from gdsio.sources.path_table import PathTable
from gdsio.sources.remote.files import RemoteFiles
from gdsio.sources.source import Listing, Source
from gdsio.sources.tar import TAR
from gdsio.sources.tar.dali_index import index_path, index_problem
from gdsio.sources.tar.fast_scan import BLOCK
from gdsio.sources.tar.headers import is_header, read_inner_table, read_table
from gdsio.sources.tar.indexed import BY_INDEX, others_match, table_from_index
from gdsio.sources.tar.reader import TarReader
from gdsio.sources.tar.samples import InnerTar, TarChunks, TarRules, TarSummary, class_of
from gdsio.storage.files import open_file, pread_of
from gdsio.storage.remote.access import Access

# A larger tar is grouped by whoever takes its chunks, one at a time, so that they never all exist at once.
_EAGER_MEMBERS = 200_000
_WORTH_AN_INDEX = 16 << 20
_NO_INDEX = (
    "has no fresh .idx, so it was read through to be listed; gdsio convert writes one for each shard, "
    "and gdsio inspect --write-index does for local tars"
)
_COMPRESSED_INSIDE = Reason(
    RejectCode.UNSUPPORTED, "is a compressed tar inside a tar; unpack the outer one first"
)
_NOT_A_TAR = Reason(RejectCode.DAMAGED, "is not a tar, or its first header is damaged or cut short")


@dataclass(frozen=True)
class TarSource(Source):
    container_kind, reader = TAR, TarReader
    written_as: bytes | None = None  # the images' extension, if gdsio wrote the tars
    found_in: str | None = None  # the folder or glob, unless the tars were named
    beside_images: bool = False  # whether that has other images too

    def recognises(self, path: str, head: bytes) -> bool:
        if not head:  # as for each of a glob's matches
            return file_types.has_tar_name(path)
        may_be_tar = file_types.compression_of(head) is not None or file_types.has_tar_name(path)
        is_image = file_types.is_image(head) or file_types.has_image_name(path)
        return is_header(head) or (may_be_tar and not is_image and not file_types.unsupported_archive(head))

    def list_samples(self, listing: Listing, paths: PathTable) -> None:
        listing.used_options.add("image_field")
        listing.builder.needs_class_folders = listing.options.labels == "tars"
        _check_jobs(listing, paths)
        image_field = listing.image_field or self.written_as
        rules = TarRules(image_field, not self.written_as, listing.options.labels, listing.media)
        # Until it is known that no image lies beside them, tars of tars that were only found have to wait.
        is_wanted, has_images = not self.found_in or rules.labels == "tars", self.beside_images
        waiting = []
        remote = listing.remote_of(paths)
        for summary in _add_samples(
            listing, partial(_list_tar, rules=rules, remote=remote), paths, len(paths), remote
        ):
            has_images |= summary.has_images
            if not summary.inner_tars or summary.has_images or summary.container.compression:
                _add_summary(listing, summary)
            elif is_wanted:
                _add_inner_tars(listing, summary, rules)
            else:
                waiting.append(summary)
        for summary in waiting:
            if has_images:
                _add_summary(listing, summary)
            else:
                _add_inner_tars(listing, summary, rules)

    def list_for_changes(self, listing: Listing, paths: PathTable) -> None:
        remote = listing.remote_of(paths)
        for chunk in (remote or DISK).map(listing.pool, partial(_open_tar, remote=remote), paths, len(paths)):
            listing.builder.add(chunk)


def _check_jobs(listing: Listing, paths: PathTable) -> None:
    """Shards that a folder, a glob or a list leads to may be an earlier job's."""
    for folder in dict.fromkeys(map(os.path.dirname, paths)):
        add_job_classes(listing, folder)
        files = listing.store_at(folder)
        if is_job(folder, files) and not files.is_file(os.path.join(folder, "shardindex.json")):
            detail = "the job that writes here has not finished, so shards may be missing; rerun it first"
            listing.notes.warn("unfinished job", folder, detail)


def _add_samples(
    listing: Listing,
    work: Callable[[Item], Iterable[Chunk]],
    tars: Iterable[Item],
    count: int,
    remote: RemoteFiles | None,
) -> Iterator[TarSummary]:
    """Add the samples of each tar, and leave its summary to the caller."""
    for chunk in chain.from_iterable((remote or DISK).map(listing.pool, work, tars, count)):
        if chunk.rejects and listing.options.labels == "tars" and not getattr(chunk, "inner_tars", None):
            listing.builder.add_classes([class_of(chunk.container)])  # a damaged tar shifts no label
        if isinstance(chunk, TarSummary):
            yield chunk
        else:
            listing.add(chunk)


def _add_summary(listing: Listing, summary: TarSummary) -> None:
    listing.add(summary)
    tar = summary.container
    where = f"{tar.path}: {tar.member}" if tar.member else tar.path
    if summary.inner_tars:
        must_unpack = summary.has_images or tar.compression or tar.member
        advice = "unpack it first" if must_unpack else "name it as a source, or use --labels tars"
        names = first_few([inner.container.member or "" for inner in summary.inner_tars])
        listing.notes.warn(advice, where, f"the tars inside it ({names}) are not read; {advice}")
    elif not summary.has_images and not summary.rejects:
        listing.notes.warn("no images", where, f"holds no {listing.media.value}")


def _add_inner_tars(listing: Listing, outer: TarSummary, rules: TarRules) -> None:
    for kind in list(filter(describes_tars, outer.ignored)):
        del outer.ignored[kind]
    listing.add(outer)
    remote = listing.remote_of([outer.container.path])
    work = partial(_list_inner_tar, rules=rules, access=listing.access)
    for summary in _add_samples(listing, work, outer.inner_tars, len(outer.inner_tars), remote):
        _add_summary(listing, summary)
    if rules.labels == "auto":
        detail = "the names of the tars inside it are not labels; --labels tars makes each a class"
        listing.notes.note("inner tars", outer.container.path, detail)


def _open_tar(path: str, remote: RemoteFiles | None) -> Chunk:
    """A chunk with no samples: the tar's size and time (0 if gone), and a reject if it will not open."""
    container, reason = stat_archive(TAR, path, remote)
    return archives.summary(container, None if reason == EMPTY else reason)


def _list_tar(path: str, rules: TarRules, remote: RemoteFiles | None) -> Iterable[Chunk]:
    """The chunks of a tar: at least one, even if it cannot be read."""
    if (opened := _open_tar(path, remote)).rejects:
        return [opened]
    container = opened.container
    tar = file_of(container, remote.access if remote else None)
    index = remote and _index_of(container, remote)
    if index and (table := table_from_index(index, tar)):
        indexed = _chunks(TarChunks(replace(container, part=BY_INDEX), table, rules))
        if others_match(table, tar, indexed):
            return indexed
    try:
        with open_file(tar) as file:
            head, table = pread_of(file)(BLOCK, 0), read_table(file)
    except OSError as error:
        return [archives.summary(container, file_types.reason_of(error, path))]
    if table.damage and table.compression is None and any(head) and not is_header(head):
        table.damage = file_types.unsupported_archive(head) or _NOT_A_TAR
    if table.compression:
        container = replace(container, compression=table.compression, wanted_bytes=table.wanted_bytes())
    chunks = TarChunks(container, table, rules)
    if remote and not table.compression:
        if index and (stale := index_problem(index_path(path), iter(index.splitlines()), table)):
            chunks.problems = [stale]
        if container.size > _WORTH_AN_INDEX:
            chunks.notes = [Note("no index", path, _NO_INDEX)]
    return _chunks(chunks)


def _index_of(tar: Container, remote: RemoteFiles) -> bytes | None:
    if not (tar.path.lower().endswith(".tar") and remote.is_file(path := index_path(tar.path))):
        return None
    if (index := remote.file(path)).size > min(tar.size, MAX_MEMBER_BYTES):
        return None
    with open_file(index) as file:
        return file.read()


def _list_inner_tar(tar: InnerTar, rules: TarRules, access: Access | None) -> Iterable[Chunk]:
    container, start, stop = tar
    try:
        with open_file(file_of(container, access)) as file:
            head = pread_of(file)(min(BLOCK, stop - start), start)
            if is_header(head) or head == bytes(BLOCK):
                return _chunks(TarChunks(container, read_inner_table(file, start, stop), rules))
        reason = _COMPRESSED_INSIDE if file_types.compression_of(head) else _NOT_A_TAR
    except OSError as error:
        reason = file_types.reason_of(error, container.path)
    return [archives.summary(container, reason)]


def _chunks(chunks: TarChunks) -> Iterable[Chunk]:
    return chunks if len(chunks.table) > _EAGER_MEMBERS else list(chunks)
