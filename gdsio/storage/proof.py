"""Evidence that a route works on a file system."""

from dataclasses import dataclass

from gdsio.storage.kvikio_files import Route


@dataclass(frozen=True)
class Proof:
    works: bool
    detail: str


def prove(route: Route, path: str, *, write: bool, device: int) -> Proof:
    raise NotImplementedError
