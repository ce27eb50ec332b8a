"""Distributing a study's replicates over processes or the workers of a Dask cluster.

A worker receives a batch of tasks and a time budget, and the tasks that it does not reach are queued again. So
the batch size adapts to the cost of a replicate, which need not be known.
"""

import math
import os
import pickle
import signal
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, CancelledError, Executor, Future, wait
from contextlib import contextmanager, nullcontext, suppress
from functools import partial
from typing import Any

import psutil
lazy import cloudpickle
lazy from distributed import Client

# Unlike the standard library's pool, loky can send lambdas, and needs no `if __name__ == "__main__"`.
lazy from joblib.externals.loky import ProcessPoolExecutor

from mixtura.errors import InputError
from mixtura.runtime.threads import get_thread_count
from mixtura.study.trial import Record, Task

type BatchFunction = Callable[[Sequence[Task], float], list[Record]]

_WORKER_BATCH_SECONDS = 0.5  # long relative to the serialization cost, and short enough to lose in a crash
_IN_PROCESS_BATCH_SECONDS = 0.1
_MAX_BATCH_SIZE = 500


class Runner:
    """Calls `run_batch` on all `tasks`, and passes each batch's records to `save_records`."""

    def __init__(
        self, run_batch: BatchFunction, tasks: Iterable[Task], save_records: Callable[[list[Record]], None]
    ) -> None:
        self.run_batch = run_batch
        self.pending = deque(tasks)
        self.save_records = save_records

    def run_locally(self) -> None:
        """Use one process for each allowed thread."""
        worker_count = get_thread_count()
        self._run_in_process()  # compiles the kernels once, for all workers
        if worker_count > 1 and self.pending:
            with _open_process_pool(min(worker_count, len(self.pending))) as pool:
                # Workers take a second or two to start, in which a small study completes in this process.
                startup = pool.submit(self.run_batch, [], 0)
                while self.pending and not startup.done():
                    self._run_in_process()
                advice = "With n_jobs=1 (--jobs 1), the methods run in this process."
                self._distribute_tasks(pool.submit, lambda: worker_count, advice)
        while self.pending:
            self._run_in_process()

    def run_on_cluster(self, scheduler: Any) -> None:
        """Use a Dask client, a cluster, or the scheduler at an address."""
        try:
            is_client = isinstance(scheduler, Client)  # triggers the lazy import
        except ImportError as error:
            raise InputError("A scheduler needs Dask: pip install 'mixtura[dask]'.") from error
        try:
            connection = nullcontext(scheduler) if is_client else Client(scheduler, set_as_default=False)
        except (OSError, ValueError, TypeError) as error:
            raise InputError(f"Cannot connect to a Dask scheduler at {scheduler}: {error}") from error
        with connection as client:
            executor = client.get_executor(pure=False)

            def submit_batch(run_batch: BatchFunction, *arguments: Any) -> Future[Any]:
                # Sent as bytes: a Dask worker shuts down if it cannot import what a task refers to.
                return executor.submit(
                    lambda payload: pickle.loads(payload)(), cloudpickle.dumps(partial(run_batch, *arguments))
                )

            advice = (
                "The cluster must keep running, and must be able to import mixtura and each method's module."
            )
            try:
                self._distribute_tasks(submit_batch, lambda: sum(client.nthreads().values()), advice)
            finally:
                executor.shutdown(wait=False)  # cancels the remaining tasks on the cluster

    def _pop_tasks(self, batch_count: int) -> list[Task]:
        size = min(_MAX_BATCH_SIZE, math.ceil(len(self.pending) / batch_count))
        return [self.pending.popleft() for _ in range(size)]

    def _finish_batch(self, tasks: list[Task], records: list[Record]) -> None:
        self.save_records(records)
        self.pending.extendleft(reversed(tasks[len(records) :]))

    def _run_in_process(self) -> None:
        tasks = self._pop_tasks(1)
        self._finish_batch(tasks, self.run_batch(tasks, _IN_PROCESS_BATCH_SECONDS))

    def _distribute_tasks(
        self, submit: Callable[..., Future[Any]], count_workers: Callable[[], int], advice: str
    ) -> None:
        running: dict[Future[list[Record]], list[Task]] = {}
        while self.pending or running:
            max_running = 2 * max(1, count_workers())  # each worker has its next batch queued
            while self.pending and len(running) < max_running:
                tasks = self._pop_tasks(2 * max_running)
                running[submit(self.run_batch, tasks, _WORKER_BATCH_SECONDS)] = tasks
            for future in wait(running, timeout=0.5, return_when=FIRST_COMPLETED).done:
                try:
                    records = future.result()
                except (Exception, CancelledError) as error:
                    cause = f"{type(error).__name__}: {' '.join(str(error).split())}"
                    raise ChildProcessError(f"A worker failed ({cause}). {advice}") from error
                self._finish_batch(running.pop(future), records)


@contextmanager
def _open_process_pool(worker_count: int) -> Iterator[Executor]:
    environment = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
    pool = ProcessPoolExecutor(
        worker_count, initializer=_initialize_worker, initargs=(os.getpid(),), env=environment
    )
    try:
        yield pool
    finally:
        pool.shutdown(kill_workers=True)


def _initialize_worker(parent_pid: int) -> None:
    """Leave SIGINT and standard output to the parent process, and exit when it does."""

    def exit_with_parent() -> None:
        with suppress(psutil.NoSuchProcess):
            parent = psutil.Process(parent_pid)
            while parent.is_running() and parent.status() != psutil.STATUS_ZOMBIE:
                time.sleep(0.2)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    sys.stdout = sys.stderr
    threading.Thread(target=exit_with_parent, daemon=True).start()
