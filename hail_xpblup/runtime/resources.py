"""The CPU cores and the memory that are available to this process, and a thread pool of that size."""

import functools
import os
import resource
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import TypeVar

import psutil
from threadpoolctl import ThreadpoolController

from ..errors import ResourceError

Item = TypeVar("Item")
Result = TypeVar("Result")

# The directory, limit file, usage file, and memory.stat key of the reclaimable page cache: cgroups v2, then v1.
_CGROUP_MEMORY_FILES = [
    ("/sys/fs/cgroup", "memory.max", "memory.current", "inactive_file"),
    ("/sys/fs/cgroup/memory", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
]


def get_available_memory() -> int:
    """Return the available memory in bytes, within any cgroup limit, `ulimit -v` and `ulimit -m`."""
    available_bytes = [psutil.virtual_memory().available]
    for directory, limit_file, usage_file, cache_key in _CGROUP_MEMORY_FILES:
        with suppress(OSError, ValueError, KeyError):  # the cgroup does not exist, or its limit is "max"
            statistics = dict(
                line.split() for line in Path(directory, "memory.stat").read_text().splitlines()
            )
            limit, usage = (int(Path(directory, name).read_text()) for name in (limit_file, usage_file))
            available_bytes.append(limit - usage + int(statistics[cache_key]))
    memory = psutil.Process().memory_info()
    # Linux does not enforce RLIMIT_RSS, but batch schedulers set it to the size at which they end the job.
    for limit_name, used_bytes in ((resource.RLIMIT_AS, memory.vms), (resource.RLIMIT_RSS, memory.rss)):
        if (limit := resource.getrlimit(limit_name)[0]) != resource.RLIM_INFINITY:
            available_bytes.append(limit - used_bytes)
    return max(min(available_bytes), 0)


def require_memory(required_bytes: int, operation: str, hint: str) -> None:
    """Raise ResourceError, naming `operation` and adding `hint`, unless `required_bytes` are available."""
    available_bytes = get_available_memory()
    if required_bytes > available_bytes:
        raise ResourceError(
            f"{operation} needs {required_bytes / 1e9:,.1f} GB of memory on the driver, and "
            f"{available_bytes / 1e9:,.1f} GB are free. {hint} On Dataproc, a lower "
            "`hailctl dataproc start --master-memory-fraction` leaves more memory for Python."
        )


def get_thread_count() -> int:
    """Return the number of cores that this process may run on, or OMP_NUM_THREADS if that is lower."""
    core_count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    limit = os.environ.get("OMP_NUM_THREADS", "")
    return min(core_count, int(limit)) if limit.isdecimal() and int(limit) else core_count


def map_in_threads(function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """Yield `function(item)` in the order of `items`, from a thread pool. `function` should release the GIL."""
    pool = ThreadPoolExecutor(get_thread_count())
    try:
        yield from pool.map(function, items)
    finally:
        pool.shutdown(cancel_futures=True)


def limit_blas_threads() -> AbstractContextManager:
    """Limit BLAS to one thread within a `with` block, so that `map_in_threads` does not oversubscribe the cores."""
    return _get_blas_controller().limit(limits=1)


@functools.cache
def _get_blas_controller() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


def split_range(length: int, step: int) -> list[slice]:
    """Split `range(length)` into consecutive slices of `step` indices (at least 1). The last may be shorter."""
    step = max(step, 1)
    return [slice(start, min(start + step, length)) for start in range(0, length, step)]
