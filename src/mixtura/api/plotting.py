"""The functions of `mixtura.plot`, applied to an `AnalysisResult`."""

from typing import Any

from mixtura import plot
from mixtura.analysis.result import AnalysisResult
from mixtura.errors import InputError

_SAMPLE_PLOTS = ("scatter", "projection", "pairs", "density", "profiles", "item_profiles", "uncertainty")


def plot_result(result: AnalysisResult, kind: str | None, **options: Any) -> Any:
    """Call the plot function named `kind`, or the default one, on the part of `result` that it draws."""
    kind = kind or _choose_default_kind(result)
    available = _list_available_kinds(result)
    if kind not in available:
        raise InputError(f"kind must be one of {', '.join(available)} for this result, not {kind!r}.")
    match kind:
        case "dendrogram" if tree := result.tree:
            naming = {"labels": tree.leaves, "cluster_names": result.names}
            return plot.dendrogram(tree.linkage, len(result.names), **naming | options)
        case "regression" | "trajectories":
            return getattr(plot, kind)(result.draw_curve_sample(), **options)
        case "covariate":
            return plot.covariate(result.covariate_effects, names=result.names, **options)
        case "selection":
            return plot.selection(result.selection, **options)
        case "overlap":
            return plot.overlap(result.overlap, names=result.names, **options)
        case "stability" if result.assessment:
            return plot.stability(result.assessment, names=result.names, **options)
    return getattr(plot, kind)(result.draw_sample(), **options)


def _choose_default_kind(result: AnalysisResult) -> str:
    if result.tree or result.profiles is None:
        return "dendrogram"
    if result.is_regression:
        return "trajectories" if result.inputs.subjects else "regression"
    return {0: "item_profiles", 1: "density", 2: "scatter"}.get(len(result.profiles.columns), "projection")


def _list_available_kinds(result: AnalysisResult) -> list[str]:
    required_parts = dict.fromkeys(_SAMPLE_PLOTS, result.profiles) | {
        "dendrogram": result.tree,
        "covariate": result.covariate_effects,
        "selection": result.selection,
        "overlap": result.overlap,
        "stability": result.assessment,
    }
    if result.is_regression:
        required_parts |= dict.fromkeys(_SAMPLE_PLOTS) | {
            "uncertainty": result.profiles,
            "regression": result,
            "trajectories": result.inputs.subjects,
        }
    return [kind for kind, part in required_parts.items() if part is not None]
