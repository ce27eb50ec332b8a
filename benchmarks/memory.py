"""Memory at scale: `python benchmarks/memory.py arrays [ROWS]`, or `file [ROWS [COLUMNS [OPTION ...]]]`. Linux only.

`arrays` gives the resident memory that a fit and a prediction add to that of the data, each in a new process.
`file` writes a Parquet file to the temporary directory, and runs the commands on it with their heap capped at a
quarter of its size. The options go to `mixtura fit`, in place of `--k 5 --model VVI`.
"""

import json
import os
import re
import resource
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from itertools import product
from multiprocessing import get_context
from pathlib import Path

import numpy as np

import mixtura as mx

CHUNK_ROWS = 100_000


def generate_chunks(n_rows, n_columns):
    mixture = mx.simulate(5, n_columns, average_overlap=0.01, random_state=11)
    for start in range(0, n_rows, CHUNK_ROWS):
        yield start, mixture.sample(min(CHUNK_ROWS, n_rows - start), random_state=start)[0]


def read_memory_bytes(field):
    return 1024 * int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1])


def measure_extra_memory(estimator, path, mapped):
    X = np.load(path, mmap_mode="r" if mapped else None)
    X.sum()  # loads the mapped pages, which count as data
    estimator.fit(X[:21_000]).predict(X[:10])
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before = read_memory_bytes("VmRSS")
    start_time = time.process_time()
    estimator.fit(X)
    fit_overhead = read_memory_bytes("VmHWM") - before
    seconds = time.process_time() - start_time
    estimator.predict(X)
    return seconds, fit_overhead / X.nbytes, (read_memory_bytes("VmHWM") - before) / X.nbytes


def benchmark_arrays(directory, n_rows=3_000_000):
    print("| Estimator | Rows | CPU time | Extra, fit | With predict |\n| --- | --- | --- | --- | --- |")
    estimators = (
        mx.GaussianMixture(random_state=0),
        mx.KMeans(5, random_state=0),
        mx.AutoClusterer(random_state=0),
    )
    for (dtype, mapped), estimator in product([("float32", True), ("float64", False)], estimators):
        X = np.lib.format.open_memmap(path := directory / "rows.npy", "w+", dtype, (int(n_rows), 10))
        for start, rows in generate_chunks(*X.shape):
            X[start : start + len(rows)] = rows
        with ProcessPoolExecutor(1, get_context("spawn")) as process:
            seconds, fit_overhead, total_overhead = process.submit(
                measure_extra_memory, estimator, path, mapped
            ).result()
        rows = f"{len(X):,} × 10 {dtype} {'map' if mapped else 'array'}"
        print(
            f"| {type(estimator).__name__} | {rows} | {seconds:.1f} s | {fit_overhead:.0%} | {total_overhead:.0%} |",
            flush=True,
        )


def write_file(path, n_rows, n_columns):
    import pyarrow
    from pyarrow import parquet

    schema = pyarrow.schema([(f"x{j}", pyarrow.float64()) for j in range(n_columns)])
    with parquet.ParquetWriter(path, schema, use_dictionary=False) as writer:
        for _, rows in generate_chunks(n_rows, n_columns):
            writer.write_table(pyarrow.table(list(rows.T.copy()), schema=schema))


def run_with_memory_limit(max_bytes, *arguments):
    """Run a command that can allocate no more than `cap` bytes."""
    child = subprocess.Popen(
        [sys.executable, "-c", "from mixtura.cli.app import main; main()", *map(str, arguments), "--json"],
        stdout=subprocess.PIPE,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (max_bytes, max_bytes)),
    )
    output = child.stdout.read()
    _, status, usage = os.wait4(child.pid, 0)
    if status:
        sys.exit(
            f"mixtura {arguments[0]} failed under the cap, with a peak of {usage.ru_maxrss / 1024:.0f} MiB."
        )
    result = json.loads(output)
    print(
        f"mixtura {arguments[0]}: {result['n_rows']:,} rows in {len(result['sizes'])} clusters, "
        f"{usage.ru_utime + usage.ru_stime:.0f} s of CPU, {usage.ru_maxrss / 1024:.0f} MiB resident at the peak",
        flush=True,
    )


def benchmark_file(directory, n_rows=6_000_000, n_columns=80, *options):
    # In another process, since a child's peak starts from its parent's.
    with ProcessPoolExecutor(1, get_context("spawn")) as process:
        process.submit(write_file, path := directory / "rows.parquet", int(n_rows), int(n_columns)).result()
    max_bytes = path.stat().st_size // 4
    print(
        f"A file of {4 * max_bytes / 2**20:,.0f} MiB, and a cap of {max_bytes / 2**20:,.0f} MiB", flush=True
    )
    run_with_memory_limit(
        max_bytes, "fit", path, "--out", directory / "fit", *(options or ("--k", 5, "--model", "VVI"))
    )
    run_with_memory_limit(max_bytes, "predict", directory / "fit", path, "--out", directory / "predicted.csv")


if __name__ == "__main__":
    job, *settings = sys.argv[1:] or ["arrays"]
    with tempfile.TemporaryDirectory() as temporary_directory:
        {"arrays": benchmark_arrays, "file": benchmark_file}[job](Path(temporary_directory), *settings)
