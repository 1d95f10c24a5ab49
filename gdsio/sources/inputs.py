"""From what the user typed to paths, each with the source that recognises it."""

import os
import stat
from collections.abc import Iterator, Sequence
from functools import lru_cache, partial
from itertools import compress, groupby

import numpy as np

from gdsio._util.columns import batches
from gdsio._util.text import looks_like_text, read_lines
from gdsio._util.urls import is_remote, public, realpath
from gdsio.catalog import file_types
from gdsio.catalog.names import STEP
from gdsio.errors import UsageError
from gdsio.sources import video_hints
from gdsio.sources.chunks import description_of
from gdsio.sources.folder.source import FolderSource
from gdsio.sources.found_containers import GlobContainers
from gdsio.sources.image_stems import ImageStems
from gdsio.sources.manifest.metadata import METADATA_NAMES
from gdsio.sources.manifest.source import ManifestSource
from gdsio.sources.path_table import PathTable
from gdsio.sources.patterns import absolute, expand_braces, expand_glob, is_glob
from gdsio.sources.registry import SOURCES
from gdsio.sources.remote import inputs as remote
from gdsio.sources.remote.globs import expand_remote_glob
from gdsio.sources.source import Listing, Source
from gdsio.sources.tar.source import TarSource


def add_inputs(listing: Listing, sources: Sequence[str]) -> None:
    if listing.rules > 1:
        listing.container_sources = {source.extension: source for source in SOURCES if source.extension}
    names = remote.prepare(listing.remote, sources)
    listing.has_urls |= any("://" in name for name in names)
    for exists, run in groupby(names, partial(_exists, listing)):
        if exists:
            _add_named(listing, PathTable(map(_absolute, run)))
        else:
            for source in run:
                _add_pattern(listing, source)


def _exists(listing: Listing, name: str) -> bool:
    if not remote.is_url(name):
        return os.path.lexists(name)
    return (
        remote.is_plain(name)
        and listing.zip_holding(name) in (name, None)
        and remote.exists(listing.remote, name)
    )


def _absolute(name: str) -> str:
    return name if remote.is_url(name) else absolute(name)


def _is_glob(name: str) -> bool:
    return remote.has_glob(name) if remote.is_url(name) else is_glob(name)


def _add_pattern(listing: Listing, source: str) -> None:
    if not source:
        raise UsageError("a source is an empty string")
    names = expand_braces(os.path.expanduser(source))
    if "://" in source:
        names = [public(name) if remote.is_url(name) else name for name in names]
    if listing.container_sources and any(_is_inside_zip(listing, name) for name in names):
        for name in names:
            if _is_inside_zip(listing, name):
                listing.container_sources[".zip"].add_input(listing, _absolute(name))
            else:
                add_inputs(listing, [name])
        return
    matched, has_glob = PathTable(), False
    for name in names:
        if _exists(listing, name):
            matched.extend([_absolute(name)])
        elif not _is_glob(name):
            named_by = f", though {source} names it" if len(names) > 1 else ""
            listing.complain("missing shard", name, f"no such file or folder{named_by}{remote.advice(name)}")
        else:
            has_glob = True
            is_url = remote.is_url(name)
            matched.extend(
                expand_remote_glob(listing.remote, name) if is_url else map(absolute, expand_glob(name))
            )
    if not matched and any(map(_is_glob, names)):
        listing.complain(
            "missing shard", source, "no such file or folder, and as a pattern it matches nothing"
        )
    _add_matches(listing, matched, source if has_glob else None)


def _is_inside_zip(listing: Listing, name: str) -> bool:
    return not _exists(listing, name) and listing.zip_holding(_absolute(name)) is not None


def _add_matches(listing: Listing, paths: PathTable, glob: str | None) -> None:
    """Matches go by their names, as in a folder. Only if none is an image or an archive can they be lists."""
    real = lru_cache(realpath)
    if listing.exclude:
        inside = os.path.join(listing.exclude, "")
        paths = PathTable(
            path
            for path in paths
            if not os.path.join(real(os.path.dirname(path)), os.path.basename(path), "").startswith(inside)
        )
    if not any(_matching(listing, path) for path in paths):
        _add_named(listing, paths)
        return
    tars = TarSource(found_in=glob, beside_images=not all(_is_tar_or_other(listing, path) for path in paths))
    containers = PathTable()
    extensions = tuple(listing.container_sources)
    candidates = (path for path in paths if path.lower().endswith(extensions))
    if glob and any(description_of(path) in extensions for path in candidates):
        listing.inputs.append((found := GlobContainers(glob), PathTable()))
    stems = ImageStems(paths, listing.rules, listing.media)
    for path in _without_sidecars(paths, stems):
        source = _matching(listing, path)
        if not file_types.JUNK_NAMES.isdisjoint(path.lower().split("/")):
            listing.builder.ignored["hidden"] += 1
        elif source and source.extension and glob and os.path.basename(path) not in METADATA_NAMES:
            containers.extend([path])
            listing.builder.ignored[source.extension] += 1
        elif source and not (source.extension and glob):
            (tars if isinstance(source, TarSource) else source).add_input(listing, path)
        else:
            listing.builder.ignored[kind := description_of(path)] += 1
            if path.rpartition("/")[2] in METADATA_NAMES:
                listing.notes.warn("metadata", path, "is not read through a pattern; name its folder instead")
                listing.passed_over[kind] += 1
            stems.add_other(path, kind)
    if containers:
        listing.inputs.append((found, containers))
    if not listing.options.field:  # which may take them
        listing.builder.left_out.update(stems.matching_others())


def _matching(listing: Listing, path: str) -> Source | None:
    return _recognising(listing, path) or listing.container_sources.get(description_of(path))


def _is_tar_or_other(listing: Listing, path: str) -> bool:
    return isinstance(_recognising(listing, path), TarSource | None)


def _add_named(listing: Listing, paths: PathTable) -> None:
    """Skips sidecars, metadata and junk, which a shell's `photos/*` names along with the images."""
    metadata = {
        os.path.dirname(path) for path in paths if path.endswith(METADATA_NAMES) and listing.rules > 1
    }
    if metadata:
        metadata.intersection_update(map(os.path.dirname, filter(listing.media.has_name, paths)))
    for path in _without_sidecars(paths, ImageStems(paths, listing.rules, listing.media)):
        folder, name = os.path.split(path)
        if name.lower() in file_types.JUNK_NAMES:
            listing.builder.ignored["hidden"] += 1
        elif name in METADATA_NAMES and folder in metadata:
            listing.builder.ignored[kind := description_of(name)] += 1
            listing.passed_over[kind] += 1
        else:
            _source_of(listing, path).add_input(listing, path)


def _without_sidecars(paths: PathTable, stems: ImageStems) -> Iterator[str]:
    """`photos/*` names the captions too, but they come with their images."""
    extensions = file_types.SIDECAR_FIELDS if stems.rules > 1 else file_types.SIDECAR_EXTENSIONS
    suffixes = tuple(f".{case.decode()}" for name in extensions for case in (name, name.upper()))
    if not any(path.endswith(suffixes) for path in paths):
        yield from paths
        return
    for some in batches(paths, STEP):
        is_sidecar = np.array([path.endswith(suffixes) for path in some])
        paired = is_sidecar & stems.match(some)
        if stems.rules > 1 and (unpaired := is_sidecar & ~paired).any():
            images = [path.rpartition(".")[0] for path in compress(some, unpaired)]  # as in `a.png.txt`
            paired[unpaired] = stems.match(images) & list(map(stems.media.has_name, images))
        yield from compress(some, ~paired)


def _recognising(
    listing: Listing, path: str, head: bytes = b"", *, containers: bool = False
) -> Source | None:
    if listing.has_urls and is_remote(path) and remote.is_folder(listing.remote, path):
        return next(source for source in SOURCES if isinstance(source, FolderSource))
    for source in SOURCES:
        is_wanted = source.media in (None, listing.media) and (containers or not source.extension)
        if is_wanted and source.recognises(path, head):
            return source
    return None


def _head_of(listing: Listing, path: str) -> bytes:
    if not is_remote(path):
        return file_types.read_head(path)
    return b"" if listing.media.has_name(path) else remote.head_if_needed(listing.remote, path)


def _source_of(listing: Listing, path: str) -> Source:
    """Sources go by content, or failing that by name, so that a bad file becomes a reject."""
    head, cause = b"", "is a pipe or a device, and gdsio reads its sources more than once; save it to a file"
    try:
        if is_remote(path) or stat.S_ISREG(os.stat(path).st_mode):
            head = _head_of(listing, path)
            binary = f"holds binary data, and is not {listing.media.one}, a tar or a list of files"
            cause = video_hints.for_named_file(listing.media, path, head) or (binary if head else "is empty")
    except OSError as error:
        cause = file_types.cause_of(error, path)
    if source := _recognising(listing, path, head, containers=bool(listing.container_sources)):
        if listing.options.videos and isinstance(source, ManifestSource):
            video_hints.refuse_playlist(path, head)
        return source
    archive = file_types.unsupported_archive(head)
    if not archive and len(head.splitlines()) > 1 and looks_like_text(head.replace(b"\0", b" ")):
        with listing.store_at(path).on_disk(path) as local:
            next(read_lines(local))  # which names the line that holds the NUL
    raise UsageError(f"{path}: {archive.message if archive else cause}")
