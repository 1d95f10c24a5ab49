"""Which processes are working on a destination, told without file locks, which Lustre often lacks.

Each run has a folder for its partial files, named after its process. Nothing relies on this being right:
a run wrongly taken for dead loses its folder, and fails instead of corrupting anything.
"""

import contextlib
import hashlib
import os
import shutil
import threading
import time
import uuid
from pathlib import Path

_HEARTBEAT_SECONDS = 5
SILENCE_SECONDS = 120


def _machine() -> str:
    """The same for processes that can see each other's process numbers."""
    try:
        name = Path("/proc/sys/kernel/random/boot_id").read_text() + os.readlink("/proc/self/ns/pid")
    except OSError:
        name = os.uname().nodename
    return hashlib.sha256(name.encode()).hexdigest()[:12]


def _birth(pid: int) -> str | None:
    """When a live process started, which tells it from a later one with its number."""
    try:
        state, *fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    except OSError:
        return None
    return None if state in "ZX" else fields[18]


class Presence:
    def __init__(self, runs: Path) -> None:
        self._runs = runs
        parts = (f"{time.time_ns():020}", _machine(), os.getpid(), _birth(os.getpid()), uuid.uuid4().hex[:8])
        self.folder = runs / "-".join(map(str, parts))
        self.folder.mkdir(parents=True)
        self._leaving = threading.Event()
        self._heart = threading.Thread(target=self._beat, name="gdsio-heartbeat", daemon=True)
        self._heart.start()

    def _beat(self) -> None:
        while not self._leaving.wait(_HEARTBEAT_SECONDS):
            with contextlib.suppress(OSError):
                os.utime(self.folder)

    def is_alive(self, name: str) -> bool:
        try:
            _, machine, pid, birth, _ = name.split("-")
            last_beat = (self._runs / name).stat().st_mtime
        except (FileNotFoundError, ValueError):
            return False
        if machine == _machine():
            return str(_birth(int(pid))) == birth
        # Both times come from the file system, so the machines' clocks need not agree.
        return self.folder.stat().st_mtime - last_beat < SILENCE_SECONDS

    def earlier_runs(self) -> list[str]:
        """Describes the live runs that began before this one, after clearing away what dead ones left."""
        earlier = []
        for name in os.listdir(self._runs):
            if not self.is_alive(name):
                shutil.rmtree(self._runs / name, ignore_errors=True)
            elif name < self.folder.name:
                _, machine, pid, *_ = name.split("-")
                elsewhere = f" on another machine; if it has died, try again in {SILENCE_SECONDS} seconds"
                earlier.append(f"process {pid}" + ("" if machine == _machine() else elsewhere))
        return earlier

    def leave(self) -> None:
        self._leaving.set()
        self._heart.join()
        shutil.rmtree(self.folder, ignore_errors=True)
