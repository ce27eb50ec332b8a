"""`mixtura classify`: discriminant analysis."""

import re
from dataclasses import asdict
from typing import Annotated, Any

import typer

from mixtura.analysis.option_types import parse_counts
from mixtura.analysis.options import WEIGHT_TYPE_HELP, ColumnOptions, FileOptions
from mixtura.cli.options import (
    FileArgument,
    JsonFlag,
    OutOption,
    SeedOption,
    expand_option_groups,
    format_command,
    read_with_notes,
)
from mixtura.cli.output import output_analysis, print_notes
from mixtura.cli.progress import show_progress
from mixtura.errors import InputError
lazy from mixtura.analysis import discriminant
lazy from mixtura.analysis.inputs import Inputs
lazy from mixtura.api.analysis import Analysis
lazy from mixtura.api.writers import Invocation, check_output_directory
lazy from mixtura.io.roles import decide_roles, resolve_weight_column
lazy from mixtura.schema.names import match_name


@expand_option_groups
def classify(
    context: typer.Context,
    file: FileArgument,
    label: Annotated[
        str, typer.Option(metavar="COLUMN", help="The column of classes. Rows without one are predicted.")
    ],
    model: Annotated[
        str, typer.Option(metavar="NAMES", help="linear, quadratic, covariance models such as VEV, or auto.")
    ] = "auto",
    k: Annotated[str, typer.Option("--k", metavar="K", help="Components per class: 2, 1-4 or auto.")] = "1",
    priors: Annotated[
        str | None, typer.Option(metavar="SHARES", help="equal, or a=0.9,b=0.1; else the classes' shares.")
    ] = None,
    semi_supervised: Annotated[
        bool, typer.Option("--semi-supervised", help="Let the rows without a class join the fit.")
    ] = False,
    folds: Annotated[int, typer.Option(min=0, help="Folds of the cross-validation; 0 for none.")] = 10,
    weights: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="Frequencies or sampling weights of the rows.")
    ] = None,
    weight_type: Annotated[str, typer.Option(metavar="TYPE", help=WEIGHT_TYPE_HELP)] = "auto",
    out: OutOption = None,
    seed: SeedOption = 0,
    as_json: JsonFlag = False,
    *,
    file_options: FileOptions,
    column_options: ColumnOptions,
) -> None:
    """Learn known classes, say how often they would be mistaken, and predict the rows that have none."""

    if folds == 1:
        raise InputError("--folds must be at least 2, or 0 for no cross-validation.")
    parameters = {
        "model": model.replace(" ", "").split(",") if "," in model else model,
        "n_components": parse_counts(k, "--k") or "auto",
        "priors": _parse_priors(priors),
        "semi_supervised": semi_supervised,
        "weight_type": weight_type.lower(),
        "random_state": seed,
    }
    if out is not None:
        check_output_directory(out, file)
    table = read_with_notes(file, file_options)
    label = match_name(label, table.names)
    weights = match_name(weights, table.names) if weights else None
    schema = decide_roles(
        table, **asdict(column_options), reserved=filter(None, [label, weights]), treat_as="measurements"
    )
    schema, weights = resolve_weight_column(schema, weights)
    print_notes(*schema.notes)
    with show_progress():
        result = discriminant.classify(Inputs.from_table(table, schema, weights), label, folds, **parameters)
    output_analysis(Analysis(result, Invocation(file, format_command(context))), out, as_json=as_json)


def _parse_priors(text: str | None) -> Any:
    if text is None or text == "equal":
        return text
    try:
        if "=" not in text:
            return [float(share) for share in text.split(",")]
        return {name.strip(): float(share) for name, share in re.findall(r"(.+?)=([^,]*)(?:,|$)", text)}
    except ValueError:
        raise InputError(f"--priors takes equal, or shares such as a=0.9,b=0.1, not {text!r}.") from None
