"""The style of all plots. It is set on each axes, so Matplotlib's global settings are unchanged."""

from collections.abc import Iterable, Sequence
from typing import Any

from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.colors import to_hex, to_rgb
from matplotlib.figure import Figure
from matplotlib.legend import Legend
lazy from matplotlib import pyplot

from mixtura.tables.formats import replace_control_characters

TEXT_COLOR = "#1f2933"
MUTED_COLOR = "#616e7c"
GRID_COLOR = "#cbd2d9"
FIGURE_SIZE = (6.4, 4.0)

# Okabe and Ito's colours without their yellow, which is faint on white, then six of Paul Tol's.
_COLORS = (
    *("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00"),
    *("#332288", "#999933", "#882255", "#555555", "#ddcc77", "#225522"),
)
_MARKERS = "os^DvPX"  # 7 is coprime with 12, so a pair of hue and shape repeats after 84 clusters


def color(cluster: int) -> str:
    """The colour of a cluster in every plot.

    Parameters
    ----------
    cluster : int
        The label, counted from 0. After twelve, the hues repeat, alternately lighter and darker.

    Returns
    -------
    str
        A hexadecimal RGB colour.
    """
    cycle, hue = divmod(int(cluster), len(_COLORS))
    white_or_black = cycle % 2
    fraction = 0.7 * cycle / (cycle + 1)
    red, green, blue = (channel + fraction * (white_or_black - channel) for channel in to_rgb(_COLORS[hue]))
    return to_hex((red, green, blue))


def get_marker(cluster: int) -> str:
    """The shape of a cluster's points, which distinguishes clusters where colour cannot."""
    return _MARKERS[int(cluster) % len(_MARKERS)]


def escape_text(text: object) -> str:
    """Escape text so that Matplotlib draws it literally, not as mathtext between dollar signs."""
    return replace_control_characters(str(text)).replace("$", r"\$")


def get_axes(ax: Axes | None = None, size: tuple[float, float] = FIGURE_SIZE) -> Axes:
    """The user's axes untouched, or new ones in a pyplot figure, which notebooks and `plt.show` display."""
    if ax is not None:
        return ax
    return create_panels(figure=pyplot.figure(figsize=size, layout="constrained"))[1][0]


def create_panels(
    n_rows: int = 1,
    n_columns: int = 1,
    size: tuple[float, float] = FIGURE_SIZE,
    figure: Figure | None = None,
    **options: Any,
) -> tuple[Figure, list[Axes]]:
    """A figure that is not registered with pyplot, and its axes row by row. `options` go to `Figure.subplots`."""
    figure = figure or Figure(figsize=size, layout="constrained")
    return figure, [
        apply_style(ax) for ax in figure.subplots(n_rows, n_columns, squeeze=False, **options).flat
    ]


def apply_style(ax: Axes) -> Axes:
    """Give `ax` light spines and small fonts, and return it."""
    ax.spines[["top", "right"]].set_visible(False)
    ax.spines[["left", "bottom"]].set_color(GRID_COLOR)
    ax.tick_params(color=GRID_COLOR, labelcolor=MUTED_COLOR, labelsize=9)
    for text in (ax.xaxis.label, ax.yaxis.label, ax.title):
        text.set(color=TEXT_COLOR, fontsize=10)
    return ax


def add_legend(
    owner: Axes | Figure, handles: Sequence[Artist], labels: Iterable[object], title: str = "", **options: Any
) -> Legend:
    """A legend of users' labels, drawn as typed. `options` go to Matplotlib's `legend`."""
    options = {"frameon": False, "fontsize": 9, "title_fontsize": 9, **options}
    texts = [escape_text(label) for label in labels]
    return owner.legend(handles, texts, title=escape_text(title) or None, **options)
