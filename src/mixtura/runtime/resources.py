"""The cores and the memory that this process may use, within the limits of its container, job or shell."""

import math
import os
import sys
from collections.abc import Iterator
from functools import cache
from pathlib import Path

lazy import dask
lazy import psutil

_CGROUP_ROOT = Path("/sys/fs/cgroup")
_CGROUP_MEMBERSHIP = Path("/proc/self/cgroup")


def get_core_count() -> int:
    """The number of cores that the CPU affinity and the cgroup's CPU quota allow."""
    return min([os.process_cpu_count() or 1, *_read_cpu_quotas()])


@cache
def _read_cpu_quotas() -> list[int]:
    """In cores. `joblib.cpu_count` reads only the root cgroup's, and importing joblib slows a short command."""
    limits = _read_cgroup_limits("cpu", ["cpu.cfs_quota_us", "cpu.cfs_period_us"], ["cpu.max"])
    return [math.ceil(quota / period) for quota, period in limits]


def get_requested_thread_count() -> int | None:
    """OMP_NUM_THREADS, which joblib and Dask set in their workers to divide the cores among them."""
    requested = os.environ.get("OMP_NUM_THREADS", "")
    if not requested.isdecimal() or _is_set_by_local_cluster():
        return None
    return max(1, int(requested))


def _is_set_by_local_cluster() -> bool:
    """Whether a local Dask cluster has set OMP_NUM_THREADS in this process, for its workers to inherit."""
    if "distributed.nanny" not in sys.modules or "OMP_NUM_THREADS" in _read_initial_environment():
        return False
    variables = dask.config.get("distributed.nanny.pre-spawn-environ")
    is_default = os.environ["OMP_NUM_THREADS"] == str(variables.get("OMP_NUM_THREADS"))
    return is_default and all(name in os.environ for name, value in variables.items() if value is not None)


@cache
def _read_initial_environment() -> dict[str, str]:
    return psutil.Process().environ()


def get_available_memory() -> int:
    """The bytes that this process can still allocate, under its cgroups and `ulimit -v` and `-d`."""
    process = psutil.Process()
    usage = process.memory_info()
    available = [psutil.virtual_memory().available]
    if sys.platform == "linux":
        limits = _read_cgroup_limits("memory", ["memory.limit_in_bytes"], ["memory.max"])
        available += [limit - usage.rss for (limit,) in limits]
        for resource, used in ((psutil.RLIMIT_AS, usage.vms), (psutil.RLIMIT_DATA, usage.data)):
            if (limit := process.rlimit(resource)[0]) != psutil.RLIM_INFINITY:
                available.append(limit - used)
    return max(0, min(available))


def _read_cgroup_limits(controller: str, v1_files: list[str], v2_files: list[str]) -> Iterator[list[int]]:
    """The numbers in these files, for this process's cgroup and each ancestor that sets a limit."""
    for line in _CGROUP_MEMBERSHIP.read_text().splitlines() if _CGROUP_MEMBERSHIP.exists() else ():
        _, controllers, name = line.split(":", 2)
        if controllers and controller not in controllers.split(","):
            continue
        root, files = (_CGROUP_ROOT / controller, v1_files) if controllers else (_CGROUP_ROOT, v2_files)
        group = Path(name.lstrip("/"))
        for directory in (group, *group.parents):
            paths = [root / directory / file for file in files]
            if all(os.access(path, os.R_OK) for path in paths):
                values = [value for path in paths for value in path.read_text().split()]
                if all(map(str.isdecimal, values)):  # no limit is "max" or -1
                    yield list(map(int, values))
