"""Does default k-means find every true cluster? `python benchmarks/many_clusters.py DIRECTORY [SEEDS]`

Each CSV file in DIRECTORY has coordinates and a column `truth`. Exits with 1 if any seed misses a cluster.
"""

import sys
import time
from pathlib import Path

import pandas as pd
from scipy.spatial.distance import cdist
from sklearn import cluster

import mixtura as mx


def recovers_all_clusters(centers, true_centers):
    """A centroid index of 0: nearest neighbours match the two sets one to one (Fränti, Rezaei and Zhao 2014)."""
    distances = cdist(centers, true_centers)
    return all(len(set(distances.argmin(axis))) == len(centers) for axis in (0, 1))


def main(directory, n_seeds=100):
    paths = sorted(Path(directory).glob("*.csv"))
    if not paths:
        sys.exit(f"No CSV file in {directory}.")
    methods = {"mixtura": mx.KMeans, "scikit-learn": cluster.KMeans}
    print("| Data | K | Method | Seeds that find all | Time per fit |\n| --- | --- | --- | --- | --- |")
    has_failures = False
    for path in paths:
        table = pd.read_csv(path)
        X = table.drop(columns="truth").to_numpy(float)
        truth = table.groupby("truth").mean().to_numpy()
        for name, method in methods.items():
            method(len(truth)).fit(X)
            start_time = time.perf_counter()
            fits = [method(len(truth), random_state=seed).fit(X) for seed in range(n_seeds)]
            milliseconds = 1000 * (time.perf_counter() - start_time) / n_seeds
            success_count = sum(recovers_all_clusters(fit.cluster_centers_, truth) for fit in fits)
            print(
                f"| {path.stem} | {len(truth)} | {name} | {success_count} of {n_seeds} | {milliseconds:.1f} ms |"
            )
            has_failures |= name == "mixtura" and success_count < n_seeds
    return int(has_failures)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1], *map(int, sys.argv[2:])) if len(sys.argv) > 1 else __doc__)
