import base64
import re
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest

from mixtura.plot import style
from mixtura.report.images import Image


@pytest.fixture
def report(cli, tmp_path):
    def render_report(table, *options):
        table.to_csv(tmp_path / "data.csv", index=False)
        outcome = cli("fit", tmp_path / "data.csv", "--out", tmp_path, *options)
        assert outcome.code == 0, outcome.err
        return (tmp_path / "report.html").read_text(encoding="utf-8")

    return render_report


def two_groups(n_columns):
    return pd.DataFrame(np.random.default_rng(0).normal(np.repeat([0, 6], 40)[:, None], size=(80, n_columns)))


def test_report_is_ordered_self_contained_and_escaped(report):
    table = two_groups(2).set_axis(["<script>a</script>", "[em] $b^$"], axis=1)
    page = report(table.assign(kind=np.repeat(["<i>x", "y"], 40)), "--k", "1-3")
    parts = ["2 groups", "<h2>Data", "SABIC", "profiles</h2>", "ellipse", "<h2>Overlap", "and stability</h2>"]
    offsets = [page.index(part) for part in (*parts, "<h2>Methods", "seed 0", "mixtura fit", "Schwarz, G.")]
    assert offsets == sorted(offsets)
    assert "&lt;script&gt;a" in page
    assert not re.search("<script|<i>|https?:", page)
    assert {source[:10] for source in re.findall('src="([^"]*)', page)} == {"data:image"}


def test_one_cluster_has_no_overlap_and_one_column_a_histogram(report):
    page = report(two_groups(1)[:40].add_prefix("x"), "--k", "1-2")
    assert "No evidence of more than one group" in page
    assert "<h2>Overlap" not in page
    assert "fitted densities and their sum" in page


def test_many_columns_are_projected(report):
    page = report(
        two_groups(50).add_prefix("a very long name " * 6), "--k", 2, "--model", "EII", "--no-assess"
    )
    assert "All 50 measurements, projected" in page
    assert "name 49</td>" in page


@pytest.mark.parametrize(("name", "kind"), [("größe", "png"), ("身長 <b>\x1b", "svg+xml")])
def test_missing_glyphs_switch_figure_to_svg(name, kind):
    figure, (ax,) = style.create_panels()
    ax.set_xlabel(style.escape_text(name))
    head, content = Image(figure).to_data_url().split(",")
    assert head == f"data:image/{kind};base64"
    assert kind == "png" or "身長 <b>" in "".join(
        ElementTree.fromstring(base64.b64decode(content)).itertext()
    )
