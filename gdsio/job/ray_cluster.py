"""Running a job's workers as Ray actors. Scheduling, restarts and retries are Ray's own."""

import contextlib
import dataclasses
import logging
import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from gdsio.errors import GdsioError, MachineError, UnavailableError
from gdsio.job.plan import Plan
from gdsio.job.workers import Assignment, Outcome, Worker, bundles, on_device
from gdsio.options import Hardware
from gdsio.parallel import usable_cores

_ATTEMPTS = 4
_MOST_CPU_ACTOR_CORES = 16


def load_ray() -> Any:
    try:
        import ray
    except ImportError as error:
        raise UnavailableError("ray needs Ray; install gdsio with its [ray] extra") from error
    return ray


@contextlib.contextmanager
def _connected(address: str) -> Iterator[Any]:
    ray = load_ray()
    if ray.is_initialized():  # the calling program's own cluster
        yield ray
        return
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    local = {"include_dashboard": False, "num_cpus": usable_cores()} if address == "local" else {}
    try:
        ray.init(address, logging_level=logging.ERROR, log_to_driver=False, **local)
    except (ConnectionError, ValueError) as error:
        raise UnavailableError(f"cannot reach Ray at {address}: {_first_line(error)}") from error
    try:
        yield ray
    finally:
        ray.shutdown()


def _first_line(error: BaseException) -> str:
    return str(error).strip().split("\n")[0]


def _actor_shape(nodes: list[dict[str, float]], hardware: Hardware) -> tuple[int, int, int]:
    """How many actors, and the GPUs and cores of each. All are alike, so any can restart on any node."""
    nodes = [node for node in nodes if node.get("CPU")]
    if not nodes:
        raise UnavailableError("the Ray cluster has no node with CPUs")
    if hardware.device != "cpu" and (with_gpus := [node for node in nodes if node.get("GPU")]):
        cores = hardware.workers or max(1, min(int(node["CPU"] // node["GPU"]) for node in with_gpus))
        return sum(int(node["GPU"]) for node in with_gpus), 1, cores
    cores = min(hardware.workers or _MOST_CPU_ACTOR_CORES, *(max(1, int(node["CPU"])) for node in nodes))
    return max(1, sum(int(node["CPU"] // cores) for node in nodes)), 0, cores


def run_on_ray(
    assignment: Assignment, plan: Plan, units: Sequence[int], on_outcome: Callable[[Outcome, int], None]
) -> None:
    hardware = assignment.settings.hardware
    with _connected(assignment.settings.running.ray or "local") as ray:
        nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
        count, gpus, cores = _actor_shape(nodes, hardware)
        device = (
            hardware.device if hardware.device in ("auto", "cpu") else "cuda"
        )  # Ray shows each actor its own GPU
        assignment = dataclasses.replace(assignment, settings=on_device(assignment.settings, device, cores))
        cores = min(cores, int(max(node.get("CPU", 0) for node in nodes)))
        kind = ray.remote(num_cpus=cores, num_gpus=gpus, max_restarts=_ATTEMPTS, max_task_retries=_ATTEMPTS)(
            Worker
        )
        waiting = bundles(plan, units, count)
        actors = [kind.remote(assignment) for _ in range(min(count, len(waiting)))]
        try:
            busy = {actor.make.remote(*waiting.pop()): actor for actor in actors}
            while busy:
                (ready,), _ = ray.wait(list(busy))
                on_outcome(_outcome(ray, ready), len(actors))
                actor = busy.pop(ready)
                if waiting:
                    busy[actor.make.remote(*waiting.pop())] = actor
                else:
                    ray.kill(actor)  # makes room for one whose node was lost
        finally:
            for actor in actors:
                ray.kill(actor)


def _outcome(ray: Any, reference: object) -> Outcome:
    try:
        outcome: Outcome = ray.get(reference)
    except ray.exceptions.RayError as error:
        if isinstance(cause := getattr(error, "cause", None), GdsioError):
            raise cause from None
        raise MachineError(f"a Ray actor failed: {_first_line(cause or error)}") from error
    return outcome
