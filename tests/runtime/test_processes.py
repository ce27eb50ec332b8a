import os
import time
from functools import partial

import pytest

from mixtura.runtime.processes import start_worker


def test_worker_runs_tasks_in_order():
    with start_worker() as defer:
        get_pid, get_bytes = defer(os.getpid), defer(partial(bytes, b"x" * 2**20))
        assert get_bytes() == b"x" * 2**20
        assert get_pid() != os.getpid()


def test_caller_runs_tasks_that_worker_fails_on():
    with start_worker() as defer:
        assert defer(lambda: "not picklable")() == "not picklable"
        with pytest.raises(ValueError, match="invalid literal"):
            defer(partial(int, "x"))()
        assert defer(os.getpid)() == os.getpid()


def test_caller_runs_tasks_if_worker_cannot_start(monkeypatch, tmp_path):
    monkeypatch.setattr("sys.executable", str(tmp_path / "missing"))
    with start_worker() as defer:
        assert defer(os.getpid)() == os.getpid()


def test_interrupt_ends_busy_worker():
    with pytest.raises(KeyboardInterrupt), start_worker() as defer:  # noqa: PT012
        get_pid = defer(os.getpid)
        defer(partial(time.sleep, 600))
        defer(partial(len, b"x" * 2**20))
        pid = get_pid()
        raise KeyboardInterrupt
    with pytest.raises(ProcessLookupError):
        os.kill(pid, 0)
