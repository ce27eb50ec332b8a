"""A criterion against the number of clusters."""

from typing import Any

from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from mixtura.analysis.selection import SELECTION_COLUMNS, Selection
from mixtura.errors import InputError
from mixtura.plot import style
lazy from mixtura.estimators.finite_mixture import FiniteMixture

# The lines are models, so they do not have the first clusters' colours.
_COLORS = (style.TEXT_COLOR, "#882255", "#44aa99", "#999933")
_N_HIGHLIGHTED = len(_COLORS)


def selection(fit: Any, criterion: str | None = None, *, ax: Axes | None = None) -> Axes:
    """Draw a criterion against the number of clusters, with the selected model circled.

    The four best models are named, and the others are grey.

    Parameters
    ----------
    fit : fitted mixture
        The estimator whose `selection_` is drawn.
    criterion : str, optional
        A column of `selection_`. The default is the criterion of the fit.
    ax : Axes, optional
        The axes to draw on. By default a new pyplot figure is created.

    Returns
    -------
    Axes
    """
    choice = fit if isinstance(fit, Selection) else _get_selection(fit)
    table = choice.table
    criterion = (criterion or choice.criterion).lower()
    if criterion not in (
        allowed := [name for name in table if name in SELECTION_COLUMNS and SELECTION_COLUMNS[name].better]
    ):
        raise InputError(f"criterion must be one of {', '.join(allowed)}, not {criterion!r}.")
    ax = style.get_axes(ax, (7, 3.8))
    heading = SELECTION_COLUMNS[criterion]
    models = table["model"] if "model" in table else table[criterion].map(lambda _: "")
    ranked = models[choice.ranked].unique()
    handles = []
    for rank, model in enumerate(ranked):
        x, y = choice.counts[models == model], table[criterion][models == model]
        if rank < _N_HIGHLIGHTED:
            line_style: dict[str, Any] = {
                "color": _COLORS[rank],
                "marker": style.get_marker(rank),
                "markersize": 4.5,
            }
            handles += ax.plot(x, y, linewidth=1.3, zorder=10 - rank, **line_style)
        else:
            ax.plot(x, y, color=style.GRID_COLOR, linewidth=0.8, marker=".", markersize=2)
        if rank == _N_HIGHLIGHTED - 1:  # poor models would compress the range of the best ones
            ax.set_ylim(ax.get_ylim())
        if "gap_error" in table and criterion == "gap":
            ax.vlines(x, y - table["gap_error"], y + table["gap_error"], color=_COLORS[0], linewidth=1)
    selected = choice.counts[choice.selected_index], table[criterion][choice.selected_index]
    ax.plot(
        *selected,
        "o",
        markersize=13,
        markerfacecolor="none",
        color=style.TEXT_COLOR,
        zorder=11,
        clip_on=False,
    )
    ax.xaxis.set_major_locator(MaxNLocator(15, integer=True, min_n_ticks=1))
    ax.set(
        xlabel="Number of clusters",
        ylabel=f"{heading.title} ({('', 'higher', 'lower')[heading.better]} is better)",
    )
    if len(ranked) > 1:
        names = list(ranked[:_N_HIGHLIGHTED])
        if len(ranked) > _N_HIGHLIGHTED:
            handles.append(Line2D([], [], color=style.GRID_COLOR))
            names.append("others")
        style.add_legend(ax, handles, names, loc="upper left", bbox_to_anchor=(1, 1))
    return ax


def _get_selection(fit: Any) -> Selection:
    if not (isinstance(fit, FiniteMixture) and "summary_" in vars(fit)):
        raise InputError(f"This plot needs a fitted mixture, and this {type(fit).__name__} has no selection.")
    return Selection.from_summary(fit.summary_)
