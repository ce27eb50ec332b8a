"""What the benchmarks share: timing, calling R, and the table of ratios."""

import json
import os
import subprocess
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np


def measure_best_time(function, budget=1.0):
    """The shortest time of `function()` over `budget` seconds, and at least one run."""
    times = []
    start_time = time.perf_counter()
    while not times or time.perf_counter() - start_time < budget:
        before = time.perf_counter()
        function()
        times.append(time.perf_counter() - before)
    return min(times)


def measure_warm_time(function, budget=1.0):
    """`measure_best_time` after one untimed call, which loads the compiled code."""
    function()
    return measure_best_time(function, budget)


_R_TIMER = """
measure_best_time <- function(job, budget = 1) {
  times <- c(); start_time <- Sys.time()
  while (!length(times) || difftime(Sys.time(), start_time, units = "secs") < budget) {
    before <- Sys.time(); job()
    times <- c(times, as.numeric(difftime(Sys.time(), before, units = "secs")))
  }
  min(times)
}
"""


def run_r(package, code, **matrices):
    """The value of R `code`, which sees `matrices` by name and has `measure_best_time`; None without `package`.

    RSCRIPT lists the Rscript programs to try, separated as in PATH.
    """
    with tempfile.TemporaryDirectory() as directory:
        lines = [f'if (!suppressMessages(require("{package}"))) quit(status = 3)', _R_TIMER]
        for name, values in matrices.items():
            np.asarray(values, dtype=float).T.tofile(Path(directory, name))
            lines.append(f'{name} <- matrix(readBin("{name}", "double", {np.size(values)}), {len(values)})')
        lines.append(
            f'jsonlite::write_json({{{code}}}, "result", auto_unbox = TRUE, digits = NA, na = "null")'
        )
        Path(directory, "script.R").write_text("\n".join(lines))
        for program in os.environ.get("RSCRIPT", "Rscript").split(os.pathsep):
            try:
                process = subprocess.run([program, "script.R"], cwd=directory, capture_output=True, text=True)
            except FileNotFoundError:
                continue
            if process.returncode == 0:
                return json.loads(Path(directory, "result").read_text())
            if process.returncode != 3:
                raise RuntimeError(process.stderr)
    return None


@dataclass
class Timing:
    """The seconds of mixtura and of each peer on one job. A peer that is not installed has None."""

    description: str
    seconds: float
    peers: dict
    target: float = 2

    HEADER = "| Work | mixtura | Fastest peer | Ratio | Target |\n| --- | --- | --- | --- | --- |"

    def __str__(self):
        installed = {name: seconds for name, seconds in self.peers.items() if seconds is not None}
        if not installed:
            return f"| {self.description} | {_format_duration(self.seconds)} | none installed | | |"
        name = min(installed, key=installed.get)
        peer = f"{name}, {_format_duration(installed[name])}"
        ratio = installed[name] / self.seconds
        return f"| {self.description} | {_format_duration(self.seconds)} | {peer} | {ratio:.1f}× | {self.target:g}× |"


def _format_duration(seconds):
    unit, size = ("s", 1) if seconds >= 1 else ("ms", 1e-3) if seconds >= 1e-3 else ("µs", 1e-6)
    return f"{seconds / size:.3g} {unit}"
