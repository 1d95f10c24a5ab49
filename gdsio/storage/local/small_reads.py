"""A batch's thousand small reads, made without starving the other threads of a GPU pipeline."""

import contextlib
import fcntl
import os
import re
import resource
from collections.abc import Iterator
from typing import Literal

import numpy as np

from gdsio._util import linux
from gdsio._util.columns import Bytes, Ints, Mask, split_by_weight
from gdsio._util.threads import Threads, in_pool_thread, waiting
from gdsio.storage.local import uring
from gdsio.storage.local.aio import MOST_READS, read_many
from gdsio.storage.local.posix_reads import OPEN_FLAGS, is_unchanged, read_into
from gdsio.storage.ranges import Failures, File, Ranges

# Cached files are read fastest by one thread, and cold or remote ones by many: the first few tell which.
_TRIALS, _COLD_THREADS, _REMOTE_THREADS = 3, 4, 8
_SHARES_OF_DESCRIPTORS = 16
_MANY_FILES = 48  # fewer are opened sooner one by one
_LONG_COPY, _MANY_CORES = 64 << 10, 8
# From Linux 5.9, a read that may not wait still makes the kernel fetch its pages.
_NOWAIT_READS_AHEAD = tuple(map(int, re.findall(r"\d+", os.uname().release)[:2])) >= (5, 9)

_State = Literal["cached", "cold", "remote"]


def read_small(reads: Ranges, buffer: Bytes, positions: Ints) -> Failures:
    """As `posix_reads.read_into`, which also retries, and explains, every read that fails here."""
    done, addresses = np.zeros(len(reads), bool), buffer.ctypes.data + positions
    state = _usual_state(reads) if len(reads) > _TRIALS else "cached"
    if state == "cached" and (ring := _ring_for(reads)):
        for start in range(0, len(reads), uring.MOST_FILES):
            rows = slice(start, start + uring.MOST_FILES)
            done[rows] = ring.read(reads.part(rows), addresses[rows])
    elif state == "cached":
        for rows in _chunks(reads, 1):
            done[rows] = _read_together(reads.part(rows), addresses[rows], False)
    elif state == "cold":
        with waiting(), Threads(_COLD_THREADS, "gdsio-cold-read") as pool:
            chunks = _chunks(reads, _COLD_THREADS, MOST_READS)
            tasks = [pool.submit(_read_together, reads.part(rows), addresses[rows], True) for rows in chunks]
            done[:] = np.concatenate([task.result() for task in tasks])
    if done.all():
        return {}
    shares = np.array_split(np.flatnonzero(~done), 1 if state == "cached" else _REMOTE_THREADS)
    with waiting(), Threads(len(shares), "gdsio-cold-read") as pool:
        found = [pool.submit(read_into, reads.part(rows), buffer, positions[rows]) for rows in shares]
        return {file: reason for future in found for file, reason in future.result().items()}


def _ring_for(reads: Ranges) -> uring.Ring | None:
    """Only on gdsio's own threads: Ctrl-C on the caller's would leave reads running.

    It opens a file for each read. That pays for many files, or for copies that spare cores can share.
    """
    if len(reads) < _MANY_FILES or not in_pool_thread():
        return None
    has_many_files = 2 * np.count_nonzero(np.diff(reads.file)) >= len(reads)
    is_worth_sharing = reads.sizes.mean() >= _LONG_COPY and len(os.sched_getaffinity(0)) >= _MANY_CORES
    return uring.thread_ring() if has_many_files or is_worth_sharing else None


def _usual_state(reads: Ranges) -> _State:
    rows = range(0, len(reads), -(-len(reads) // _TRIALS))
    with waiting():  # on NFS, each open is a round trip
        states = [_state(reads.files[reads.file[row]], int(reads.offsets[row])) for row in rows]
    if 2 * states.count("cached") >= len(states):
        return "cached"
    return "cold" if _NOWAIT_READS_AHEAD and "remote" not in states else "remote"


def _state(file: File, offset: int) -> _State:
    """A file system that cannot say, and is not memory, counts as remote."""
    with contextlib.suppress(OSError), open(os.open(file.path, OPEN_FLAGS), "rb", 0) as opened:
        try:
            return "cached" if linux.read_byte_now(opened.fileno(), offset) else "cold"
        except BlockingIOError:
            return "cold"
        except OSError:
            fcntl.fcntl(opened, linux.F_GET_SEALS)  # which only tmpfs has
            return "cached"
    return "remote"


def _chunks(reads: Ranges, threads: int, most_reads: int | None = None) -> Iterator[slice]:
    """Runs of reads whose files can be open together, also under a low `ulimit -n`."""
    limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    most_files = max(1, limit // (_SHARES_OF_DESCRIPTORS * threads)) if limit > 0 else MOST_READS
    opens_file = np.diff(reads.file, prepend=-1) != 0
    return split_by_weight(opens_file.astype(np.int64), min(most_files, MOST_READS), most_reads)


def _read_together(reads: Ranges, addresses: Ints, is_cold: bool) -> Mask:
    used, file = np.unique(reads.file, return_inverse=True)
    files, descriptors = [reads.files[index] for index in used.tolist()], []
    try:
        for wanted in files:
            descriptors.append(os.open(wanted.path, OPEN_FLAGS))
        columns = np.array(descriptors)[file], addresses, reads.sizes, reads.offsets
        with waiting():
            if is_cold:  # or the kernel would wait for each in turn. Unlike O_DIRECT, this fills the cache
                read_many(*columns, linux.RWF_NOWAIT)
            whole = read_many(*columns)
        return np.asarray(whole & np.array(list(map(is_unchanged, map(os.fstat, descriptors), files)))[file])
    except OSError:
        return np.zeros(len(reads), bool)
    finally:
        for descriptor in descriptors:
            os.close(descriptor)
