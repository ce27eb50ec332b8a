"""`mixtura simulate`."""

import sys
from pathlib import Path
from typing import Annotated, Any

import typer
lazy import numpy as np
lazy import pandas as pd

from mixtura.cli.difficulty import compute_difficulty, print_difficulty
from mixtura.cli.options import (
    JsonFlag,
    SeedOption,
)
from mixtura.cli.output import print_json
from mixtura.cli.progress import show_progress
from mixtura.errors import InputError
lazy from mixtura.io.earlier_outputs import MODEL_FILE, is_sample, is_simulated_model, refuse_study_directory
lazy from mixtura.io.file_set import Writer, find_replaceable_files, refuse_foreign_file, write_file_set
lazy from mixtura.io.files import write_csv
lazy from mixtura.io.models import save
lazy from mixtura.mixture import simulation

_DATA_FILE = "data.csv"


def _target_option(description: str) -> Any:
    return typer.Option(help=description, rich_help_panel="Difficulty: give one, or the first two")


def _mixture_option(description: str, *names: str, **settings: Any) -> Any:
    return typer.Option(*names, help=description, rich_help_panel="The mixture", **settings)


def _sample_option(description: str, *names: str, **settings: Any) -> Any:
    return typer.Option(*names, help=description, rich_help_panel="The sample", **settings)


def simulate(
    average_overlap: Annotated[
        float | None, _target_option("The mean overlap of all pairs of clusters.")
    ] = None,
    max_overlap: Annotated[float | None, _target_option("The overlap of the worst pair.")] = None,
    generalized_overlap: Annotated[
        float | None, _target_option("From the overlaps' largest eigenvalue.")
    ] = None,
    bayes_error: Annotated[
        float | None, _target_option("The share that the true parameters misassign.")
    ] = None,
    n_components: Annotated[
        int, _mixture_option("The number of clusters.", "--k", "--n-components", min=2)
    ] = 3,
    n_features: Annotated[int, _mixture_option("The number of columns.", "--p", "--n-features", min=1)] = 2,
    spherical: Annotated[bool, _mixture_option("Round clusters.", "--spherical")] = False,
    homogeneous: Annotated[
        bool, _mixture_option("One covariance for all clusters.", "--homogeneous")
    ] = False,
    max_eccentricity: Annotated[float, _mixture_option("How long a cluster may be: 0 (round) to 1.")] = 0.9,
    min_weight: Annotated[
        float | None, _mixture_option("The smallest share; without it, all are equal.")
    ] = None,
    bounds: Annotated[tuple[float, float], _mixture_option("The range of the means.", metavar="LOW HIGH")] = (
        0,
        1,
    ),
    max_draws: Annotated[int, _mixture_option("Mixtures to try before giving up.", min=1)] = 100,
    n: Annotated[
        int, _sample_option("The number of rows, without outliers.", "--n", "--n-rows", min=1)
    ] = 1000,
    df: Annotated[
        float | None, _sample_option("Heavy tails: t clusters with these degrees of freedom, above 2.")
    ] = None,
    skew: Annotated[float, _sample_option("Log-normal clusters with this skewness.")] = 0.0,
    missing_rate: Annotated[float, _sample_option("The probability that a cell is empty.")] = 0.0,
    noise: Annotated[int, _sample_option("Further columns of uniform noise.", min=0)] = 0,
    outliers: Annotated[
        int, _sample_option("Further rows, beyond every cluster. Their truth is 0.", min=0)
    ] = 0,
    outlier_alpha: Annotated[float, _sample_option("Outliers lie beyond each 1 - alpha ellipsoid.")] = 0.001,
    box_cox: Annotated[
        str | None,
        _sample_option("Skew by an inverse Box-Cox power, or one per column: 0.5,1.", metavar="POWERS"),
    ] = None,
    out: Annotated[
        Path | None,
        typer.Option(help="A directory for data.csv and model.json, or a .csv file for the rows alone."),
    ] = None,
    seed: SeedOption = 0,
    as_json: JsonFlag = False,
) -> None:
    """Draw a mixture of a chosen overlap and a sample from it. Without --out or --json, print the rows."""

    if (average_overlap, max_overlap, generalized_overlap, bayes_error) == (None,) * 4:
        raise InputError(
            "Say how hard the clusters are to tell apart, for example with --average-overlap 0.05."
        )
    if out:
        _check_output(out)
    rng = np.random.default_rng(seed)
    with show_progress():
        mixture = simulation.simulate(
            n_components,
            n_features,
            average_overlap=average_overlap,
            max_overlap=max_overlap,
            generalized_overlap=generalized_overlap,
            bayes_error=bayes_error,
            spherical=spherical,
            homogeneous=homogeneous,
            max_eccentricity=max_eccentricity,
            min_weight=min_weight,
            bounds=bounds,
            max_draws=max_draws,
            random_state=rng,
        )
    X, labels = mixture.sample(
        n,
        rng,
        n_noise=noise,
        n_outliers=outliers,
        outlier_alpha=outlier_alpha,
        box_cox=_parse_powers(box_cox),
        df=df,
        skew=skew,
        missing_rate=missing_rate,
    )
    columns = [f"x{i + 1}" for i in range(n_features)] + [f"noise{i + 1}" for i in range(noise)]
    files = []
    if out or not as_json:
        table = pd.DataFrame(X, columns=columns, copy=False).assign(truth=labels + 1)
        if out is None:
            table.to_csv(sys.stdout, index=False, lineterminator="\n")
            return
        files = _write_sample(out, table, mixture)

    overlap, result = compute_difficulty(mixture.fitted, seed)
    if as_json:
        sizes = np.bincount(labels[labels >= 0], minlength=n_components)
        description_fields = {
            "n_features": n_features,
            "n_rows": len(X),
            "columns": columns,
            "sizes": sizes,
            "seed": seed,
        }
        print_json(
            result
            | description_fields
            | {"means": mixture.means, "covariances": mixture.covariances, "files": files}
        )
    else:
        print(f"Drew {len(X):,} rows from {n_components} clusters, and wrote {' and '.join(files)}.")
        if df or skew:
            print("These figures are those of Gaussian clusters with the same means and covariances.")
        print_difficulty(overlap, result)


def _parse_powers(text: str | None) -> list[float] | None:
    try:
        return None if text is None else [float(part) for part in text.split(",")]
    except ValueError:
        raise InputError(f"--box-cox takes numbers such as 0.5 or 0.5,1, not {text!r}.") from None


def _is_csv_name(out: Path) -> bool:
    return out.suffix.lower() == ".csv"


def _check_output(out: Path) -> None:
    if _is_csv_name(out):
        refuse_foreign_file(out, is_sample)
    else:
        refuse_study_directory(out)
        find_replaceable_files(out, {_DATA_FILE: is_sample, MODEL_FILE: is_simulated_model})


def _write_sample(out: Path, table: Any, mixture: Any) -> list[str]:
    if _is_csv_name(out):
        write_csv(out, table)
        return [str(out)]
    writers: dict[str, Writer] = {
        _DATA_FILE: lambda path: write_csv(path, table),
        MODEL_FILE: lambda path: save(mixture, path),
    }
    write_file_set(out, writers)
    return [str(out / name) for name in writers]
