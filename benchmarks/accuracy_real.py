"""How accurate is the default on real tables, and is its stated misclassification right?

Each file in DIRECTORY has its classes in a column `truth`. An optional peers.csv has a row per table (`name`) and
a column of adjusted Rand indices per peer, whose name ends in `_free` if the peer was not given K. Means leave out
the tables whose `classes_are_clusters` is false there. Seconds are on one thread.
"""

import argparse
import sys
from pathlib import Path

import numpy as np
import pandas as pd

import mixtura as mx
from mixtura.study import Method

ESTIMATES = ["stated", "stated_low", "stated_high"]


def run_default(X, random_state, n_clusters="auto"):
    analysis = mx.AutoClusterer(n_clusters, random_state=random_state).fit(X).analysis_
    if analysis.interval is None:
        return analysis.labels
    estimates = dict(zip(ESTIMATES, (analysis.misclassification, *analysis.interval), strict=True))
    return {"labels": analysis.labels, **estimates}


METHODS = {"K unknown": Method(run_default, k_known=False), "K given": Method(run_default)}


def read_peers(directory):
    path = directory / "peers.csv"
    return pd.read_csv(path, index_col="name", dtype={"name": str}) if path.exists() else pd.DataFrame()


def select_peer_scores(peers, k_known):
    """The ARI columns of the other tools under the same condition. A run without a result scores 0."""
    names = [
        name
        for name in peers.select_dtypes("number")
        if not name.startswith("mixtura")
        and not name.endswith("_error")
        and name.endswith("_free") != k_known
    ]
    return peers[names].fillna(0)


def format_best_peer(scores):
    return f"{scores.max():.3f} ({scores.idxmax()})" if scores.notna().any() else "-"


def print_row(*cells):
    print("|", " | ".join(cells).replace("nan%", "-"), "|")


def print_results(runs, peer_scores, excluded_tables):
    """A row per table, averaged over seeds, and the means. A failed run has an ARI of 0, as for the peers."""
    runs = runs.reindex(columns=runs.columns.union(ESTIMATES)).fillna({"ari": 0})
    runs["n_clusters"] = runs["n_clusters"].astype(float)
    runs["absolute_error"] = (runs["stated"] - runs["misclassification"]).abs()
    is_covered = runs["misclassification"].between(runs["stated_low"], runs["stated_high"])
    runs["coverage"] = np.where(runs["stated"].notna(), is_covered, np.nan)
    tables = runs.groupby("table", sort=False).mean(numeric_only=True)
    headings = ["Table", "ARI", "Best peer", "K", "Classes", "Seconds", "Stated (90% interval)", "Actual"]
    print_row(*headings)
    print_row(*["---"] * len(headings))
    peer_scores = peer_scores.reindex(tables.index)
    for row in tables.itertuples():
        print_row(
            f"{row.Index} (not in means)" if row.Index in excluded_tables else row.Index,
            f"{row.ari:.3f}",
            format_best_peer(peer_scores.loc[row.Index]),
            f"{row.n_clusters:.3g}",
            f"{row.n_components:.0f}",
            f"{row.seconds:.1f}",
            f"{row.stated:.1%} ({row.stated_low:.1%} to {row.stated_high:.1%})",
            f"{row.misclassification:.1%}",
        )
    included = tables.index.difference(excluded_tables)
    means = tables.loc[included].mean()
    print(
        f"\nMeans over {len(included)} tables: ARI {means['ari']:.3f}, "
        f"best single peer {format_best_peer(peer_scores.loc[included].mean(skipna=False))}, "
        f"{means['seconds']:.1f} s. Stated misclassification, on {tables.loc[included, 'stated'].count()} tables: "
        f"MAE {means['absolute_error']:.3f}, coverage {means['coverage']:.0%}."
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path, metavar="DIRECTORY")
    parser.add_argument("--only", nargs="+", metavar="TABLE", help="tables to run; by default, all")
    parser.add_argument("--skip", nargs="+", metavar="TABLE", default=[], help="tables to leave out")
    parser.add_argument("--replicates", type=int, default=1, help="seeds per table")
    parser.add_argument("--jobs", type=int, help="processes; by default, one per core")
    arguments = parser.parse_args()

    available = mx.Study(tables=arguments.directory, methods=METHODS).grid["table"]
    if unknown := sorted({*arguments.skip, *(arguments.only or ())} - {*available}):
        parser.error(f"no table {', '.join(unknown)} in {arguments.directory}")
    names = [name for name in arguments.only or available if name not in arguments.skip]
    study = mx.Study({"table": names}, METHODS, arguments.replicates, tables=arguments.directory)
    results = study.run(n_jobs=arguments.jobs)

    peers = read_peers(arguments.directory)
    excluded_tables = peers.index[~peers["classes_are_clusters"]] if "classes_are_clusters" in peers else []
    for name, runs in results.table.groupby("method", sort=False):
        print(f"\n## {name}\n")
        print_results(runs, select_peer_scores(peers, METHODS[name].k_known), excluded_tables)
    for note in results.notes():
        print(f"Note: {note}", file=sys.stderr)
    return int(results.table["failure"].notna().any())


if __name__ == "__main__":
    sys.exit(main())
