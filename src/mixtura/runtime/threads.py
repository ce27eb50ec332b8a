"""One pool of threads for the kernels, which release the GIL.

Numba's own `parallel=True` is not used: it kills a forked child under OpenMP, and aborts when two threads
call it at once under its work queue.
"""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from functools import cache
from typing import Any

import numpy as np
lazy from threadpoolctl import ThreadpoolController

from mixtura.errors import InputError
from mixtura.runtime.resources import get_core_count, get_requested_thread_count

_thread_limit: ContextVar[int | None] = ContextVar("thread_limit", default=None)
_failure_event: ContextVar[threading.Event | None] = ContextVar("failed", default=None)
_blas_lock = threading.Lock()
_blas_limiters: list[Any] = []  # a stack; the first holds the original thread count


class _CancelledError(Exception):
    """Cancels an item of `parallel_map` after another thread has failed."""


@cache
def _get_pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(max_workers=256, thread_name_prefix="mixtura")  # threads start on demand


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_get_pool.cache_clear)  # a child inherits the pool but not its threads
    os.register_at_fork(
        before=_blas_lock.acquire, after_in_parent=_blas_lock.release, after_in_child=_blas_lock.release
    )


def get_thread_count() -> int:
    """The thread count of this context: the enclosing `limit_threads`, else OMP_NUM_THREADS, else every core."""
    return _thread_limit.get() or get_requested_thread_count() or get_core_count()


@contextmanager
def limit_threads(n_jobs: int | None) -> Iterator[None]:
    """Use `n_jobs` threads in this context. None keeps the current count; -1 is every core, -2 all but one."""
    if n_jobs is not None and (not isinstance(n_jobs, int | np.integer) or n_jobs == 0):
        raise InputError(f"n_jobs must be a number of threads, -1 for every core, or None, not {n_jobs!r}.")
    if n_jobs is not None and n_jobs < 0:
        n_jobs = max(1, get_core_count() + 1 + n_jobs)
    token = _thread_limit.set(n_jobs or _thread_limit.get())
    try:
        yield
    finally:
        _thread_limit.reset(token)


@cache
def _get_blas_controller() -> ThreadpoolController:
    return ThreadpoolController()  # it scans the loaded libraries, which takes milliseconds


@contextmanager
def limit_blas_threads() -> Iterator[None]:
    """Run NumPy's BLAS on one thread: more change the last bits of long sums, and slow small products.

    The limit is global to the process, so of several concurrent callers the last to finish restores it.
    """
    with _blas_lock:
        _blas_limiters.append(_get_blas_controller().limit(limits=1, user_api="blas"))
    try:
        yield
    finally:
        with _blas_lock:
            _blas_limiters.pop().restore_original_limits()


def parallel_map[Item, Result](function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """`[function(item) for item in items]` on all threads, the caller's among them.

    Ctrl-C and errors take effect between items, so an item that can take long should call `raise_if_cancelled`.
    A call from within `function` runs on its one thread.
    """
    if len(items) <= 1 or (n_threads := min(get_thread_count(), len(items))) == 1:
        return [function(item) for item in items]
    results: list[Any] = [None] * len(items)
    indices = threading.serialize_iterator(range(len(items)))  # without the GIL, `next` is not atomic
    failed = threading.Event()

    def run_items() -> None:
        _thread_limit.set(1)
        _failure_event.set(failed)
        try:
            for index in indices:
                raise_if_cancelled()
                results[index] = function(items[index])
        except _CancelledError:
            pass
        except BaseException:
            failed.set()
            raise

    futures = [_get_pool().submit(copy_context().run, run_items) for _ in range(n_threads - 1)]
    try:
        copy_context().run(run_items)
        for future in futures:
            if not future.cancel():
                future.result()
    finally:
        failed.set()
    return results


def raise_if_cancelled() -> None:
    """Within `parallel_map`, cancel the current item if another thread was interrupted or has failed."""
    failed = _failure_event.get()
    if failed and failed.is_set():
        raise _CancelledError
