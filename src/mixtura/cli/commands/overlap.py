"""`mixtura overlap`."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import typer
lazy import numpy as np
lazy import pandas as pd

from mixtura.analysis.options import ColumnOptions, FileOptions
from mixtura.cli.difficulty import compute_difficulty, print_difficulty
from mixtura.cli.options import JsonFlag, SeedOption, expand_option_groups, read_with_notes
from mixtura.cli.output import print_json, print_notes
from mixtura.cli.progress import show_progress
from mixtura.errors import InputError
lazy from mixtura.analysis.prediction import get_predictor
lazy from mixtura.io.earlier_outputs import MODEL_FILE
lazy from mixtura.io.models import load_parts
lazy from mixtura.io.roles import decide_roles
lazy from mixtura.mixture.discriminant.classifier import DiscriminantModel
lazy from mixtura.mixture.discriminant.moments import MAX_CLASSES, make_class_mixture
lazy from mixtura.mixture.fitted import FittedMixture
lazy from mixtura.schema.names import format_list


@expand_option_groups
def overlap(
    file: Annotated[
        Path, typer.Argument(help="A saved model or its directory, or a table with a column of classes.")
    ],
    label: Annotated[
        str | None,
        typer.Option("--label", "--truth", metavar="COLUMN", help="The table's column of classes."),
    ] = None,
    pooled: Annotated[
        bool, typer.Option("--pooled", help="Give the table's classes one covariance.")
    ] = False,
    seed: SeedOption = 0,
    as_json: JsonFlag = False,
    *,
    file_options: FileOptions,
    column_options: ColumnOptions,
) -> None:
    """Print how often the clusters of a model, or the classes in a table, are mistaken for each other."""
    file = file / MODEL_FILE if file.is_dir() else file
    if not _is_model_file(file):
        mixture, description = _fit_class_mixture(file, label, pooled, file_options, column_options)
    elif label or pooled or file_options != FileOptions() or column_options != ColumnOptions():
        raise InputError(
            f"{file} is a model, so the options for reading a table do not apply. Leave them out."
        )
    else:
        mixture, description = _load_mixture(file)
    with show_progress():
        pairwise, result = compute_difficulty(mixture, seed)
    if as_json:
        print_json(description | result)
    else:
        print_difficulty(pairwise, result, description.get("classes", ()))


def _is_model_file(file: Path) -> bool:
    if file.suffix.lower() == ".json" or not file.is_file():
        return file.suffix.lower() == ".json"
    with file.open("rb") as stream:
        return stream.read(1) == b"{"


def _load_mixture(file: Path) -> tuple[Any, dict[str, Any]]:
    saved = load_parts(file, build=False)["model"]
    model = get_predictor(saved)
    if not isinstance(model, FittedMixture):
        raise InputError(
            f"{file} holds a {saved.kind}, which has no densities to overlap. Give a table with its labels instead, "
            "and name their column with --label."
        )
    if isinstance(model, DiscriminantModel):
        return model, {"classes": list(map(str, model.classes.tolist()))}
    return model, {}


def _fit_class_mixture(
    file: Path, label: str | None, pooled: bool, file_options: FileOptions, column_options: ColumnOptions
) -> tuple[Any, dict[str, Any]]:

    table = read_with_notes(file, file_options)
    if label is None:
        candidates = decide_roles(table).groupings
        if len(candidates) != 1:
            raise InputError(
                f"Name the column of classes with --label. The file has: {format_list(table.names)}."
            )
        label = candidates[0]
        print_notes(f"The classes are those of column {label!r}; --label chooses another.")
    labels = table.get_column(label)
    schema = decide_roles(
        table, **asdict(column_options), reserved=filter(None, [label]), treat_as="measurements"
    )
    print_notes(*schema.notes)
    if schema.items:
        raise InputError(
            f"The overlap of classes needs measurements, not the items {format_list(schema.items)}."
        )
    rows = schema.prepare(table).to_numpy(dtype=float)
    complete = ~np.isnan(rows).any(1) & labels.notna().to_numpy()
    if not complete.all():
        first = table.get_row_number(int(complete.argmin()))
        print_notes(
            f"Rows left out for a missing value: {(~complete).sum():,}, the first of them row {first}."
        )
    rows = rows[complete]
    codes, values = pd.factorize(labels[complete], sort=True)
    if not 2 <= len(values) <= MAX_CLASSES:
        raise InputError(
            f"Overlap needs from 2 to {MAX_CLASSES:,} classes, but the complete rows of column {label!r} "
            f"have {len(values):,}. Choose another column with --label."
        )
    names = [str(value).removesuffix(".0") if isinstance(value, float) else str(value) for value in values]
    classes = {name: rows[codes == code] for code, name in enumerate(names)}
    mixture, columns = make_class_mixture(classes, schema.measurements, pooled=pooled)
    if redundant := [name for name in schema.measurements if name not in columns]:
        print_notes(
            f"Left out {format_list(redundant)}: constant, or a linear function of the other columns."
        )
    return mixture.fitted, {
        "classes": names,
        "sizes": np.bincount(codes),
        "columns": columns,
        "n_rows": len(rows),
    }
