"""Reused shared memory, through which worker processes return large results."""

import contextlib
import mmap
import os
from dataclasses import dataclass

from gdsio._util.columns import Bytes
from gdsio._util.linux import memory_file

SLOT_BYTES = 64 << 20
_KEPT_BYTES = 16 << 20  # of a slot, between uses


@dataclass(frozen=True)
class Slot:
    """One task's part of the memory. It can be sent to a worker."""

    path: str
    start: int

    def write(self, data: bytes, offset: int) -> bool:
        """False if `data` does not fit, or the system refuses. The caller must then send it another way."""
        if offset + len(data) > SLOT_BYTES:
            return False
        skipped = offset % mmap.PAGESIZE
        flags, start = mmap.MAP_SHARED | mmap.MAP_POPULATE, self.start + offset - skipped
        try:
            # Not `pwrite`: the writers of one file would queue for its lock.
            with (
                open(self.path, "r+b") as file,
                mmap.mmap(file.fileno(), skipped + len(data), flags, offset=start) as pages,
            ):
                pages[skipped:] = data
        except (OSError, ValueError):  # a /proc that hides other processes, or a file that could not grow
            return False
        return True


class SharedSlots:
    """An anonymous file: it needs no room in /dev/shm, and a killed process leaves nothing behind.

    It is sparse, so only what has been written takes memory. `acquire` and `release` need a lock.
    """

    def __init__(self) -> None:
        self._file = memory_file("gdsio-pixels")
        self._path = f"/proc/{os.getpid()}/fd/{self._file.fileno()}"
        self._free: list[Slot] = []
        self.in_use = 0

    def acquire(self) -> Slot:
        self.in_use += 1
        if self._free:
            return self._free.pop()
        with contextlib.suppress(OSError):  # under `ulimit -f`
            os.ftruncate(self._file.fileno(), self.in_use * SLOT_BYTES)
        return Slot(self._path, (self.in_use - 1) * SLOT_BYTES)

    def move_into(self, slot: Slot, buffer: Bytes) -> None:
        os.preadv(self._file.fileno(), [buffer.data], slot.start)
        if (excess := len(buffer) - _KEPT_BYTES) > 0:  # or a few large images would in time fill every slot
            with mmap.mmap(self._file.fileno(), excess, offset=slot.start + _KEPT_BYTES) as pages:
                pages.madvise(mmap.MADV_REMOVE)

    def release(self, slot: Slot) -> None:
        self.in_use -= 1
        self._free.append(slot)

    def close(self) -> None:
        self._file.close()
