"""Work on one video at a time, in workers that a bad file may crash or hang."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future

from gdsio._util.processes import ProcessPool, TaskCrash
from gdsio._util.threads import Item, Result, prefetched, result_of
from gdsio.codec.video.library import OUT_OF_MEMORY
from gdsio.errors import MachineError, Reason, RejectCode


def guarded_map(
    pool: ProcessPool, task: Callable[[Item], Result], videos: Iterable[Item], ahead: int
) -> Iterator[Result | Reason]:
    """Each video's result in order, or why there is none."""
    return map(_outcome, prefetched(map(pool.submit_guarded, itertools.repeat(task), videos), ahead))


def guarded_call(pool: ProcessPool, task: Callable[[Item], Result], video: Item) -> Result | Reason:
    return _outcome(pool.submit_guarded(task, video))


def _outcome(future: Future[Result]) -> Result | Reason:
    try:
        return result_of(future)
    except MemoryError as error:
        raise MachineError(OUT_OF_MEMORY) from error
    except TaskCrash as crash:
        return Reason(RejectCode.DAMAGED, f"the video decoder {crash} on it, in two tries")
