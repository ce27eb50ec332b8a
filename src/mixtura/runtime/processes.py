"""Worker processes, for work that holds the GIL.

They are not `multiprocessing`'s, which would import the user's script again. They only save time: whatever a worker
fails on, the caller does itself.
"""

import gc
import importlib
import os
import pickle
import subprocess
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

from mixtura.runtime.threads import get_thread_count

type Task = Callable[[], Any]
type Defer = Callable[[Task], Task]


def get_max_workers() -> int:
    """One for each thread but the caller's. In a frozen application, `sys.executable` is the application itself."""
    return get_thread_count() - 1 if sys.executable and not getattr(sys, "frozen", False) else 0


@contextmanager
def run_module(name: str, *arguments: str, stream: int = subprocess.DEVNULL) -> Iterator[Any]:
    """The process of `python -m name`, until the context ends. `stream` is its standard input and output."""
    with subprocess.Popen(
        [sys.executable, "-P", "-m", name, *arguments],
        env=os.environ | {"PYTHONPATH": os.pathsep.join(map(str, sys.path)), "OMP_NUM_THREADS": "1"},
        stdin=stream,
        stdout=stream,
        stderr=subprocess.DEVNULL,
    ) as process:
        try:
            yield process
        finally:
            process.kill()
            if process.stdin:
                with suppress(OSError):  # a write that the worker never read is still in the buffer
                    process.stdin.close()


def defer_locally(task: Task) -> Task:
    """The `Defer` without a worker: `task` runs when its result is requested."""
    return task


@contextmanager
def start_worker(*modules: str) -> Iterator[Defer]:
    """A function that sends a picklable task to one worker, and returns a function that waits for its result.

    The worker imports `modules` while it waits for the first task.
    """
    # A thread sends, since a write blocks while the worker is busy. The worker ends first, which releases it.
    with ThreadPoolExecutor(1) as sender, ExitStack() as stack:
        try:
            process: Any = stack.enter_context(run_module(__name__, *modules, stream=subprocess.PIPE))
        except OSError:
            process = None

        def run_remotely(task: Task) -> Any:
            process.stdin.write(pickle.dumps(task))
            process.stdin.flush()
            return pickle.load(process.stdout)

        def defer(task: Task) -> Task:
            future = sender.submit(run_remotely, task)
            return lambda: task() if future.exception() else future.result()

        yield defer if process else defer_locally


if __name__ == "__main__":
    gc.disable()
    for module in sys.argv[1:]:
        importlib.import_module(module)
    while True:  # until the end of the input raises EOFError
        pickle.dump(pickle.load(sys.stdin.buffer)(), sys.stdout.buffer)
        sys.stdout.flush()
