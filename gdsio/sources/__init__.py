"""What there is to read: folders, tars and lists, as one catalog of samples."""

from gdsio.sources.catalog import INLINE, MEMBER, NO_LABEL, Catalog, Container, Problem, Samples
from gdsio.sources.changes import changes_since
from gdsio.sources.keys import RENAMED_PREFIX, safe_fields, safe_name
from gdsio.sources.labels import parse_label
from gdsio.sources.listing import list_sources
from gdsio.sources.store import load_catalog, save_catalog
from gdsio.sources.unpack import Unpacker

__all__ = [
    "INLINE",
    "MEMBER",
    "NO_LABEL",
    "RENAMED_PREFIX",
    "Catalog",
    "Container",
    "Problem",
    "Samples",
    "Unpacker",
    "changes_since",
    "list_sources",
    "load_catalog",
    "parse_label",
    "safe_fields",
    "safe_name",
    "save_catalog",
]
