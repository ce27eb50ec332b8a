"""`mixtura predict`."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import typer
lazy import numpy as np
lazy import pandas as pd

from mixtura.analysis.options import FileOptions
from mixtura.cli.options import (
    FileArgument,
    JsonFlag,
    expand_option_groups,
    read_with_notes,
)
from mixtura.cli.output import print_json, print_notes, print_table
from mixtura.cli.progress import show_progress
from mixtura.errors import InputError
lazy from mixtura.analysis.assignment import count_cluster_sizes, format_incomplete_row_notes, get_row_keys
lazy from mixtura.analysis.prediction import Predictor
lazy from mixtura.io.earlier_outputs import LABELS_FILE, MODEL_FILE, is_fitted_model, is_labels
lazy from mixtura.io.file_set import refuse_foreign_file
lazy from mixtura.io.files import format_csv, refuse_overwrite, write_csv


@expand_option_groups
def predict(
    model: Annotated[
        Path, typer.Argument(help="A model.json, or the directory that holds it.", show_default=False)
    ],
    file: FileArgument,
    out: Annotated[
        Path | None,
        typer.Option(
            metavar="PATH", help="A .csv file, or a directory for labels.csv. Without it, standard output."
        ),
    ] = None,
    extrapolate: Annotated[
        bool, typer.Option("--extrapolate", help="Assign rows even if they lie far outside the fitted range.")
    ] = False,
    as_json: JsonFlag = False,
    *,
    file_options: FileOptions,
) -> None:
    """Assign the rows of a table to the clusters or classes of a saved model."""

    model = model / MODEL_FILE if model.is_dir() else model
    if out is not None:
        out = out / LABELS_FILE if out.is_dir() or not (out.suffix or out.exists()) else out
        refuse_overwrite(out, [model, file])
        target = out.resolve()
        if target.name == LABELS_FILE and target.exists() and is_fitted_model(target.with_name(MODEL_FILE)):
            raise InputError(f"{out} holds the labels of the fit itself. Give --out another name.")
    predictor = Predictor.load(model)
    assigner = predictor.assigner
    table = read_with_notes(file, file_options, allow_streaming=not assigner.subject_model)
    new_rows = predictor.read_rows(table, extrapolate, "--extrapolate")
    schema, table, _ = new_rows
    if out is not None:
        refuse_foreign_file(
            out,
            lambda path: is_labels(
                path, list(schema.identifiers), assigner.names if assigner.has_names else ()
            ),
        )
    label_chunks: list[np.ndarray] = []

    def iter_label_frames() -> Iterator[pd.DataFrame]:
        for part, prepared in new_rows.iter_parts():
            keys = get_row_keys(part, schema)
            for chunk in assigner.iter_label_frames(keys, prepared, assigner.read_covariates(part)):
                label_chunks.append(chunk[assigner.column].cat.codes.to_numpy())
                yield chunk

    with show_progress():
        if out is not None:
            write_csv(out, iter_label_frames(), inputs=[model, file])
        elif as_json:
            rows = pd.concat(iter_label_frames())
        else:
            for text in format_csv(iter_label_frames()):
                print(text, end="")
    labels = np.concatenate(label_chunks)
    sizes = count_cluster_sizes(labels, len(assigner.names_with_noise)).astype(np.int64)
    notes = (*schema.notes, *format_incomplete_row_notes(table, labels >= 0))
    print_notes(*notes)
    if as_json:
        result = {"n_rows": len(labels), "columns": schema.names, "names": assigner.names}
        result["sizes"] = sizes[: len(assigner.names)]
        if assigner.has_noise:
            result["noise_size"] = sizes[-1]
        if out is None:
            result |= assigner.to_json(rows)
        print_json(result | {"notes": (*table.notes, *notes)})
    elif out is not None:
        lines = zip(assigner.names_with_noise, map("{:,}".format, sizes), strict=True)
        print_table(f"Wrote {len(labels):,} rows to {out}", [assigner.noun.capitalize(), "Size"], lines)
