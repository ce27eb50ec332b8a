"""`mixtura study`."""

import sys
import warnings
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated, Any

import typer

from mixtura.cli.options import JsonFlag
from mixtura.cli.output import print_json, print_notes, print_table
from mixtura.cli.progress import show_progress
lazy from mixtura.io.earlier_outputs import REPORT_FILE
lazy from mixtura.report.study import study_report
lazy from mixtura.study import Results, Study, store


def study(
    design: Annotated[
        str,
        typer.Argument(
            metavar="DESIGN",
            help="quick, two-clusters, many-clusters, a TOML file, or a directory of labelled tables.",
        ),
    ] = "quick",
    out: Annotated[
        Path | None,
        typer.Option(help="Directory for the results and the report. A second run resumes in it."),
    ] = None,
    replicates: Annotated[
        int | None, typer.Option(min=1, help="Replicates in each cell of the grid.")
    ] = None,
    seed: Annotated[int | None, typer.Option(min=0, help="Seed, in place of the study's seed.")] = None,
    truth: Annotated[
        str | None,
        typer.Option(metavar="COLUMN", help="The tables' column of known classes. By default, truth."),
    ] = None,
    jobs: Annotated[int | None, typer.Option(help="Number of processes. By default, one per core.")] = None,
    scheduler: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Run on the Dask cluster with this scheduler.")
    ] = None,
    json: JsonFlag = False,
) -> None:
    """Compare methods on mixtures of known difficulty, or on labelled tables."""
    overrides: dict[str, Any] = {"replicates": replicates, "seed": seed, "truth": truth}
    # A user's method may print, and standard output is reserved for the results.
    with show_progress(), redirect_stdout(sys.stderr), warnings.catch_warnings():
        warnings.showwarning = lambda message, *args, **kwargs: print_notes(str(message))
        specification = Study.load(
            design, **{key: value for key, value in overrides.items() if value is not None}
        )
        try:
            results = specification.run(
                out, n_jobs=jobs, scheduler=scheduler, render_report=study_report if out else None
            )
        except KeyboardInterrupt:
            if out:
                print_notes(f"Completed replicates are saved in {out}. Run the same command to resume.")
            raise

    print_notes(*results.notes())
    gap = results.compare_published()["gap"].abs().mean() if specification.published else None
    files = [str(out / name) for name in (store.RESULTS_FILE, store.SUMMARY_FILE, REPORT_FILE)] if out else []
    if json:
        print_json(
            {
                "title": specification.title,
                "cells": len(specification.cells),
                "replicates": specification.replicates,
                "seed": specification.seed,
                "methods": results.overall().to_dict("records"),
                "summary": results.summary().to_dict("records"),
                "gap_to_published": gap,
                "files": files,
                "notes": results.notes(),
            }
        )
        return
    if specification.tables is not None:
        _print_table_medians(results)
    _print_overall(results)
    if gap is not None:
        print(f"\nMean absolute gap to the published medians of {specification.response}: {gap:.4f}")
    print(
        f"\nWrote {', '.join(files)}"
        if out
        else "\nAdd --out DIRECTORY to save the results and get a report."
    )


def _print_table_medians(results: Results) -> None:
    specification = results.study
    medians = results.summary().set_index(["table", "method"])[f"median_{specification.response}"]
    texts = medians.map("{:.3f}".format, na_action="ignore").astype(object).fillna("-")
    print_table(
        f"Median {specification.response} by table",
        ["Table", *specification.methods],
        [
            [name, *(texts[name, method] for method in specification.methods)]
            for name in specification.grid["table"]
        ],
    )


def _print_overall(results: Results) -> None:
    specification = results.study
    print_table(
        f"{specification.title} ({specification.size_description})",
        ["Method", "Mean ARI", "Misclassified", "True K", "Median time", "Failures"],
        [
            [
                row.method,
                f"{row.mean_ari:.3f}" if row.failures < row.runs else "-",
                f"{row.mean_misclassification:.1%}" if row.failures < row.runs else "-",
                f"{row.true_k:.1%}",
                f"{row.median_seconds * 1000:,.2f} ms",
                f"{row.failures:,}",
            ]
            for row in results.overall().itertuples()
        ],
    )
