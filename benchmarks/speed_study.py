"""The thesis's two experiments at full size, against the same in R on the same cores.

mixtura's time is that of the whole command, with its references, files and report.
R runs the one method on a few replicates of every cell, and its time is scaled to the full number.
"""

import os
import subprocess
import sys
import tempfile
import time
from unittest.mock import patch

from harness import Timing, run_r

from mixtura.runtime.resources import get_core_count
from mixtura.study import Study

# For each preset: the replicates per cell that R runs, its mixture, its labels and its score.
R_EXPERIMENTS = {
    "two-clusters": (
        20,
        "MixSim(MaxOmega = overlap, K = 2, p = p, sph = TRUE)",
        'kmeans(data$X, 2, nstart = 10, iter.max = 200, algorithm = "Lloyd")$cluster',
        "ClassProp",
    ),
    "many-clusters": (
        1,
        "MixSim(BarOmega = overlap, K = 10, p = p)",
        "em.EM(data$X, nclass = 10)$class",
        "MixSim::RandIndex",
    ),
}


def measure_mixtura(preset):
    def time_command(*options):
        with tempfile.TemporaryDirectory() as directory:
            program = [sys.executable, "-c", "from mixtura.cli.app import main; main()"]
            start_time = time.perf_counter()
            subprocess.run(
                [*program, "study", preset, "--out", directory, *options], check=True, stdout=sys.stderr
            )
            return time.perf_counter() - start_time

    time_command("--replicates", "1")  # compiles
    return time_command()


def measure_r(preset):
    study = Study.load(preset)
    replicates, mixture, labels, score = R_EXPERIMENTS[preset]
    cells = [[cell.parameters[name] for name in study.varying] for cell in study.cells]
    code = f"""
        one <- function(row) {{
          set.seed(row); overlap <- cells[row, 1]; p <- cells[row, 2]
          mixture <- {mixture}
          data <- simdataset(1000, mixture$Pi, mixture$Mu, mixture$S)
          {score}(data$id, {labels})
        }}
        if (!require("EMCluster")) quit(status = 3)
        timed <- function(row) system.time(one(row), gcFirst = FALSE)[["user.self"]]
        sum(unlist(parallel::mclapply(seq_len(nrow(cells)), timed, mc.cores = {get_core_count()})))
    """
    # R is credited with perfect use of every core, so idle cores at the end of this short run are not counted.
    with patch.dict(os.environ, OPENBLAS_NUM_THREADS="1"):  # its processes already use every core
        cpu_seconds = run_r("MixSim", code, cells=cells * replicates)
    return cpu_seconds and cpu_seconds / get_core_count() * study.replicates / replicates


def time_thesis():
    times = {preset: (measure_mixtura(preset), measure_r(preset)) for preset in R_EXPERIMENTS}
    for preset, (seconds, peer_seconds) in times.items():
        yield Timing(f"`mixtura study {preset}`", seconds, {"R (scaled)": peer_seconds})
    seconds, peer_seconds = zip(*times.values(), strict=True)
    yield Timing(
        "Both presets, 46,500 replicates",
        sum(seconds),
        {"R (scaled)": sum(peer_seconds) if all(peer_seconds) else None},
        25,
    )
