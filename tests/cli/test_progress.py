import io
import queue
import re
import sys

from mixtura.cli.progress import show_progress
from mixtura.runtime import progress


def test_short_redirected_run_prints_nothing(capsys):
    with show_progress(), progress.stage("Searching", 4) as advance:
        advance(4)
    assert capsys.readouterr() == ("", "")


def test_long_redirected_run_prints_its_stages(monkeypatch):
    writes = queue.SimpleQueue()
    stream = io.StringIO()
    stream.write = writes.put
    monkeypatch.setattr(sys, "stderr", stream)
    monkeypatch.setattr("mixtura.cli.progress._FIRST_INTERVAL", 0.01)
    with show_progress(), progress.stage("Searching", 4) as advance:
        advance(1)
        with progress.stage("Converging"):
            line = next(text for text in iter(lambda: writes.get(timeout=30), None) if "Converging" in text)
    assert re.fullmatch(r"\[\d+ s\] Searching 25%; Converging", line)


def test_terminal_shows_a_bar(monkeypatch):
    stream = io.StringIO()
    stream.isatty = lambda: True
    monkeypatch.setattr(sys, "stderr", stream)
    monkeypatch.setenv("TERM", "xterm")
    with show_progress(), progress.stage("Searching", 4):
        pass
    assert "Searching" in stream.getvalue()
