"""`mixtura power`."""

from pathlib import Path
from typing import Annotated

import typer

from mixtura.analysis.option_types import parse_counts
from mixtura.cli.options import JsonFlag, SeedOption
from mixtura.cli.output import format_bold, print_json
from mixtura.cli.progress import show_progress
from mixtura.tables.terminal import format_table, wrap_paragraph
lazy from mixtura.api.power import analyse_power


def power(
    model: Annotated[
        Path, typer.Argument(help="A model.json, or the directory that holds it.", show_default=False)
    ],
    sizes: Annotated[
        str, typer.Option("--n", metavar="N", help="The numbers of rows to try.")
    ] = "100,200,400,800",
    data: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="For a formula: the table whose predictors are resampled."),
    ] = None,
    replicates: Annotated[
        int | None,
        typer.Option(min=2, help="Samples of each size: 200, or 25 if clusters have several components."),
    ] = None,
    criterion: Annotated[str, typer.Option(metavar="NAME", help="bic, icl, aic or sabic.")] = "bic",
    seed: SeedOption = 0,
    as_json: JsonFlag = False,
) -> None:
    """Estimate how many rows are needed to recover the clusters of a saved model."""
    with show_progress():
        verdict, table, n_replicates = analyse_power(
            model, parse_counts(sizes, "--n") or sizes, data, replicates, criterion, seed
        )
    if as_json:
        settings = {"n_replicates": n_replicates, "criterion": criterion.lower(), "seed": seed}
        print_json({"verdict": verdict, "power": table.to_records(), **settings})
        return
    headline, *details = map(wrap_paragraph, verdict)
    typer.echo("\n".join([format_bold(headline), *details, format_table(table, format_bold)]))
