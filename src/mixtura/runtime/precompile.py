"""Compile kernels on all cores, into the disk cache.

Numba compiles under a global lock, so this takes processes. They only fill the cache: a kernel that a worker fails
on is compiled on its first call.
"""

import gc
import os
import pkgutil
import sys
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from typing import Any

lazy import filelock

from mixtura.runtime import progress
from mixtura.runtime.jit import kernel
from mixtura.runtime.processes import get_max_workers, run_module

_MAX_WORKERS = 7  # each takes 300 MB, and with more the slowest kernel sets the time
_MIN_KERNELS_PER_PROCESS = 4  # a worker takes as long to start as a few kernels take to compile

type Kernels = Sequence[kernel[..., Any]]


def precompile(kernels: Kernels) -> None:
    """Compile those of `kernels` that are not cached, in their order. A slow one should not be last."""
    pending = [item for item in kernels if not item.cache_path.exists()]
    n_workers = min(get_max_workers(), len(pending) // _MIN_KERNELS_PER_PROCESS - 1, _MAX_WORKERS)
    if n_workers < 1:
        return
    with (
        suppress(OSError),  # the cache is not writable, or no process can start
        progress.stage(progress.COMPILING, len(pending)) as advance,
        ExitStack() as stack,
    ):
        pending[0].cache_path.parent.mkdir(parents=True, exist_ok=True)
        if not os.access(pending[0].cache_path.parent, os.W_OK):
            return
        symbols = [item.symbol for item in pending]
        workers = [stack.enter_context(run_module(__name__, *symbols)) for _ in range(n_workers)]
        for item in pending:
            _compile_unless_claimed(item)
            advance(1)
        for worker in workers:
            worker.wait()


def _compile_unless_claimed(item: kernel[..., Any]) -> None:
    """The lock divides the work among all processes that share the cache. It ends with its process."""
    lock = filelock.FileLock(item.cache_path.with_suffix(".lock"), blocking=False)
    with suppress(filelock.Timeout), lock, progress.listening(None):
        if not item.cache_path.exists():
            item.compiled  # noqa: B018


if __name__ == "__main__":
    gc.disable()
    for symbol in sys.argv[1:]:
        _compile_unless_claimed(pkgutil.resolve_name(symbol))
    os._exit(0)  # the parent is waiting, and freeing the compiler's objects takes long
