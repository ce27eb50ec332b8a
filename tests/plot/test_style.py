import io

import matplotlib
import pytest

from mixtura.plot import style


def test_cluster_colours_are_distinct():
    assert len({style.color(cluster) for cluster in range(100)}) == 100


@pytest.mark.parametrize("text", [r"$\nonsense{$", "from $5 to $10", r"a\$b$", "_hidden"])
def test_user_text_is_escaped(text):
    figure, (ax,) = style.create_panels()
    style.add_legend(ax, ax.plot([0, 1]), [text])
    page = io.StringIO()
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        figure.savefig(page, format="svg")
    assert f">{text}</text>" in page.getvalue()


def test_user_axes_and_rcparams_are_unchanged():
    before = matplotlib.rcParams.copy()
    _, (ax,) = style.create_panels()
    assert style.get_axes(ax) is ax
    assert matplotlib.rcParams.copy() == before
