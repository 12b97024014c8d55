"""Starts Dask's workers on one machine, one for each GPU."""

import logging
import os
from typing import Any

from gunwale._devices import devices

_LOOPBACK = "127.0.0.1"


def local_cluster(**worker_options: Any) -> Any:
    """A `distributed.SpecCluster` with one worker for each GPU, or one worker if there is none.

    A worker sees its own GPU alone and runs one task at a time, since a task fills a GPU or all
    cores. The cluster listens on the loopback address. Pass it to `distributed.Client`.

    Args:
        **worker_options: For `distributed.Nanny`, such as `memory_limit` or `local_directory`.
    """
    # A program that uses only Dask's threads need not load the distributed scheduler.
    from distributed import Nanny, Scheduler, SpecCluster
    from distributed.system import MEMORY_LIMIT

    environments = [{"CUDA_VISIBLE_DEVICES": gpu} for gpu in _visible_gpus()] or [{}]
    shared = {"host": _LOOPBACK, "nthreads": 1, "memory_limit": MEMORY_LIMIT // len(environments)}
    shared |= {"silence_logs": logging.WARNING, **worker_options}
    workers = {
        number: {"cls": Nanny, "options": {**shared, "env": {**shared.get("env", {}), **own}}}
        for number, own in enumerate(environments)
    }
    addresses = {"host": _LOOPBACK, "port": 0, "dashboard_address": f"{_LOOPBACK}:0"}
    scheduler = {"cls": Scheduler, "options": addresses}
    return SpecCluster(workers, scheduler, silence_logs=shared["silence_logs"])


def _visible_gpus() -> list[str]:
    """Each working GPU as a child process must name it, which is not its number in this one."""
    gpus = [info for info in devices() if info.device.startswith("cuda")]
    numbers = [int(info.device.partition(":")[2]) for info in gpus]
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    return [visible.split(",")[number].strip() if visible else str(number) for number in numbers]
