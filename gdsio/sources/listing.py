"""Listing sources into a catalog."""

import logging
import os
from collections.abc import Sequence
from functools import partial
from itertools import groupby

from gdsio.errors import UsageError
from gdsio.parallel import ProcessPool
from gdsio.sources.builder import Builder
from gdsio.sources.catalog import NO_LABEL, Catalog, Labels, Naming
from gdsio.sources.folders import top_folder, walk
from gdsio.sources.inputs import Image, Inputs, ListFile, find_inputs
from gdsio.sources.lists import pack_rows, read_list
from gdsio.sources.loose import Rows, list_found, list_named
from gdsio.sources.parts import PART_FILES, Classifier, Part, holding_folder
from gdsio.sources.spread import batches, drained, spread
from gdsio.sources.tars import Tar, list_tar, stat_tar
from gdsio.text import printable

_log = logging.getLogger("gdsio")
_ARCHIVES = (".zip", ".rar", ".zst")


def list_sources(
    sources: Sequence[str],
    *,
    labels: Labels = "auto",
    naming: Naming = "keys",
    exclude: str | None = None,
    pool: ProcessPool,
    tolerant: bool = False,
) -> Catalog:
    """Everything that `sources` hold, in order, without decoding a picture.

    `naming` makes keys fit for shards, or paths fit for a mirror of the input tree. The folder `exclude`
    is passed over. With `tolerant`, a missing source or an unfinished job is a problem, not an error.
    """
    if not sources:
        raise UsageError("no source was given")
    lister = Lister(find_inputs(sources, exclude, tolerant), labels, pool)
    catalog = lister.run(naming)
    if not len(catalog.samples):
        if not (tolerant and catalog.problems):
            raise UsageError(_nothing_found(sources, lister.builder))
    elif labels == "folders" and not catalog.classes:
        raise UsageError(f"{sources[0]}: labels are to come from folders, but no image lies in one")
    _warn_of_omissions(lister)
    return catalog


class Lister:
    """Feeds inputs to a builder. Unless `open_tars`, a tar is only measured."""

    def __init__(self, inputs: Inputs, labels: Labels, pool: ProcessPool, open_tars: bool = True) -> None:
        self.builder = Builder()
        self.unclassed: str | None = None  # the first folder source with an image in no subfolder
        self._inputs = inputs
        self._labels = labels
        self._pool = pool
        self._open_tars = open_tars

    def run(self, naming: Naming | None) -> Catalog:
        inputs = self._inputs
        self.builder.note(inputs.problems)
        self.builder.ignored.update(inputs.ignored)
        parents = {os.path.dirname(item.path) for item in inputs.items if isinstance(item, Image)}
        for kind, run in groupby(drained(inputs.items), type):
            if kind is Tar:
                self._add_tars([item for item in run if isinstance(item, Tar)])
            elif kind is Image:
                paths = batches((item.path for item in run), PART_FILES)
                rows = [pack_rows(batch, [""] * len(batch), [""] * len(batch)) for batch in paths]
                self._add_named(rows, "/", os.path.commonpath(parents))
            else:
                add = self._add_list if kind is ListFile else self._add_folder
                for item in run:
                    add(item.path)
        return self.builder.finish(naming, {} if self._labels == "none" else inputs.job_classes)

    def _add_tars(self, tars: list[Tar]) -> None:
        if not self._open_tars:
            for container in spread(self._pool, stat_tar, [tar.path for tar in tars], len(tars)):
                self.builder.add(Part(container))
            return
        work = partial(list_tar, classify=self._labels == "folders")
        for parts in spread(self._pool, work, tars, len(tars)):
            for part in parts:
                self.builder.add(part)

    def _add_folder(self, root: str) -> None:
        tree = walk(root, self._inputs.exclude, self._pool)
        classifier: Classifier | None = None
        if self._labels == "folders" and not tree.nested:
            classifier = partial(holding_folder, os.fsencode(root))
        elif self._labels != "none":
            classifier = top_folder
            self.builder.add_classes(tree.unreadable)
        self.builder.rejects += tree.rejects
        self.builder.ignored.update(tree.ignored)
        work = partial(list_found, root=root, classifier=classifier)
        for part in spread(self._pool, work, drained(tree.batches), len(tree.batches)):
            if self._labels == "auto" and NO_LABEL in part.labels:
                self.builder.use_classes = False
                self.unclassed = self.unclassed or root
            self.builder.add(part)
        self._add_tars([Tar(path) for path in tree.tars])

    def _add_list(self, path: str) -> None:
        listed = read_list(path)
        self.builder.lists.append((path, listed.digest))
        self.builder.rejects += listed.rejects
        if self._labels == "auto":
            for label, place in listed.labels.items():
                self.builder.label_places.setdefault(label, place)
        self._add_named(listed.batches, listed.base, listed.root)
        self._add_tars([Tar(tar) for tar in listed.tars])

    def _add_named(self, rows: list[Rows], base: str, root: str) -> None:
        use_labels, classify = self._labels == "auto", self._labels == "folders"
        work = partial(list_named, base=base, root=root, use_labels=use_labels, classify=classify)
        for part in spread(self._pool, work, drained(rows), len(rows)):
            self.builder.add(part)


def _warn_of_omissions(lister: Lister) -> None:
    """What was left out by the rules, but may well have been wanted."""
    if lister.unclassed and len(lister.builder.classes) > 1:
        _log.warning(
            "subfolders give no labels, because some images lie directly in %s; "
            "set labels to folders or none to choose",
            printable(lister.unclassed),
        )
    for kind in _ARCHIVES:
        if count := lister.builder.ignored[kind]:
            _log.warning("ignored %d %s: the only archives that gdsio reads are tars", count, kind)


def _nothing_found(sources: Sequence[str], builder: Builder) -> str:
    where = sources[0] if len(sources) == 1 else f"{sources[0]} and {len(sources) - 1} more"
    findings = []
    if builder.ignored:
        kinds = ", ".join(f"{count} {kind}" for kind, count in builder.ignored.most_common(5))
        findings.append(f"{builder.ignored.total()} other files or samples ({kinds})")
    if builder.rejects:
        findings.append(f"{len(builder.rejects)} that cannot be read, such as {builder.rejects[0]}")
    message = f"{where}: no images; found {' and '.join(findings) or 'no files at all'}"
    if any(kind in builder.ignored for kind in _ARCHIVES):
        return f"{message}. The only archives that gdsio reads are tars; unpack the others first"
    if ".tar" in builder.ignored:
        return f"{message}. A tar inside a tar is not opened; unpack the outer one first"
    return message
