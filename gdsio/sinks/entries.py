"""Samples that are ready to be stored."""

from dataclasses import dataclass

from gdsio.columns import Ints, Spans


@dataclass(frozen=True)
class Entries:
    keys: list[bytes]
    extension: bytes
    files: Spans  # the pictures, on the host or on a GPU
    sizes: Ints  # (width, height)
    origins: list[str]  # JSON members that lead back to each source, each followed by a comma
    # Sidecars, in any order: the entry that owns each, its field and its bytes.
    owners: Ints
    fields: list[bytes]
    sidecars: list[bytes]

    def __len__(self) -> int:
        return len(self.keys)

    def picture_names(self) -> list[bytes]:
        suffix = b"." + self.extension
        return [key + suffix for key in self.keys]

    def sidecar_names(self) -> list[bytes]:
        keys = self.keys
        return [
            keys[owner] + b"." + field for owner, field in zip(self.owners.tolist(), self.fields, strict=True)
        ]
