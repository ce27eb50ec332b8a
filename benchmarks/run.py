"""Time mixtura against its peers: `python benchmarks/run.py [FILTER ...]` runs the jobs whose name contains a FILTER.

A job is a function `time_*` in a module `speed_*.py` that yields `Timing` rows.
"""

import importlib
import sys
from pathlib import Path

from harness import Timing

if __name__ == "__main__":
    print(Timing.HEADER)
    for path in sorted(Path(__file__).parent.glob("speed_*.py")):
        for name, job in vars(importlib.import_module(path.stem)).items():
            if name.startswith("time_") and any(
                name_filter in f"{path.stem}.{name}" for name_filter in sys.argv[1:] or [""]
            ):
                for timing in job():
                    print(timing, flush=True)
