"""The overlap and the Bayes error of a mixture, as `simulate` and `overlap` print them."""

from collections.abc import Sequence
from typing import Any

import typer

from mixtura.cli.output import format_bold
from mixtura.tables.terminal import format_table
lazy from mixtura.analysis.overlap import overlap_to_json, tabulate_overlap_briefly
lazy from mixtura.difficulty.overlap import Overlap


def compute_difficulty(mixture: Any, seed: int) -> tuple[Overlap, dict[str, Any]]:
    """The overlap of a mixture of any family, and the JSON fields of its weights, overlap and Bayes error."""
    overlap = mixture.overlap()
    json_fields = {
        "n_components": len(overlap.matrix),
        "weights": mixture.cluster_weights,
        "overlap": overlap_to_json(overlap),
    }
    if error := mixture.estimate_gaussian_error(seed):
        json_fields |= {"bayes_error": error.estimate, "bayes_standard_error": error.standard_error}
    return overlap, json_fields


def print_difficulty(overlap: Overlap, json_fields: dict[str, Any], names: Sequence[str] = ()) -> None:
    """Print the result of `compute_difficulty`. `names` default to 1, 2, ..."""
    if overlap.pair is None:
        print("\nThere is one cluster, so nothing overlaps.")
        return
    names = names or [str(index + 1) for index in range(len(overlap.matrix))]
    typer.echo(format_table(tabulate_overlap_briefly(overlap, names, ".3g"), format_bold))
    if error := json_fields.get("bayes_error"):
        standard_error = json_fields["bayes_standard_error"]
        is_visible = standard_error > error / 1000  # within the three digits of the estimate
        margin = f" ± {100 * standard_error:.1g}%" if is_visible else ""
        print(f"  Bayes error: {100 * error:.3g}%{margin} of points are misassigned by the best rule")
