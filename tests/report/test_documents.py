import re
from xml.etree import ElementTree

import docx
import numpy as np
import pandas as pd
import pytest

import mixtura as mx
from mixtura.analysis.references import WORKS, resolve_citations
from mixtura.plot import style
from mixtura.report.content import edit_prose, format_title_case
from mixtura.report.images import Image
from mixtura.runtime.processes import start_worker
from mixtura.tables.apa import TEXT_WIDTH, lay_out_table
from mixtura.tables.formats import BoundedSpec
from mixtura.tables.latex import escape_latex, format_latex_table
from mixtura.tables.table import DisplayColumn, ResultTable

NAMES = ["=Low $a$", "身長 & [em]\x01"]
COLUMN = "@x_1 \\input{y} <b>\x02"


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({COLUMN: rng.normal(np.repeat([0, 6], [50, 30])), "rating": [1, 2] * 40})
    table["../kind"] = np.repeat(["+a", "b"], [50, 30])
    directory = tmp_path_factory.mktemp("result")
    return mx.cluster(table, k=2, model="E", truth="../kind", names=NAMES, out=directory), directory


def test_each_table_has_exact_csv_and_latex(saved):
    analysis, directory = saved
    expected = {f"{name}.{suffix}" for name in analysis.tables for suffix in ("csv", "tex")}
    assert {path.name for path in (directory / "tables").iterdir()} == expected
    means = pd.read_csv(directory / "tables" / "means.csv", index_col=0)
    np.testing.assert_array_equal(means, analysis.tables["means"])
    assert means.index.tolist() == [f"'{COLUMN}"]
    assert r"@x\_1 \textbackslash{}input\{y\}" in (directory / "tables" / "means.tex").read_text("utf-8")


def test_word_file_has_content_of_page_in_apa_style(saved):
    analysis, directory = saved
    document = docx.Document(directory / "report.docx")
    page = (directory / "report.html").read_text("utf-8")
    captions = [p for p in document.paragraphs if p.style.name == "Caption Title"]
    assert [p.text for p in captions] == re.findall("</b> <cite>(.*)</cite></figcaption>", page)
    assert all(p.runs[0].italic for p in captions)
    assert len(document.inline_shapes) == page.count("<img") == len(list(directory.glob("figures/*.svg")))
    assert [cell.text for cell in document.tables[1].columns[0].cells] == [
        "Cluster",
        NAMES[0],
        "身長 & [em] ",
    ]
    for table in document.tables:
        assert len(table._tbl.xpath("w:tr[1]//w:tblHeader")) == 1
        borders = table._tbl.xpath(".//w:tblBorders/* | .//w:tcBorders/*")
        assert {border.tag.partition("}")[2] for border in borders} == {"top", "bottom"}
    text = "\n".join(p.text for p in document.paragraphs)
    assert all(
        part in text for part in (analysis.verdict[0], "(Dempster et al., 1977)", "Rubin, D. B. (1977)")
    )
    assert "(--method chooses otherwise)" in " ".join(analysis.notes)
    assert "a mixture of both is fitted." in text
    assert "--" not in text
    assert "--method" not in page


def test_captions_and_lead_sentences_stay_with_next_block(saved):
    paragraphs = docx.Document(saved[1] / "report.docx").paragraphs
    (lead,) = (p for p in paragraphs if p.text.startswith("A pair's overlap"))
    captions = [p for p in paragraphs if p.style.name.startswith("Caption")]
    assert all(p.paragraph_format.keep_with_next for p in [lead, *captions])


def test_vector_figures_hold_names_as_text(saved):
    text = "".join(ElementTree.parse(saved[1] / "figures" / "density.svg").getroot().itertext())
    assert all(part in text for part in (NAMES[0], "身長 & [em]", COLUMN[:-1]))


def test_figure_with_missing_glyphs_has_no_pdf(saved):
    assert not (saved[1] / "figures" / "density.pdf").exists()


def test_vector_figure_of_many_points_is_small():
    figure, (ax,) = style.create_panels()
    ax.plot(*np.random.default_rng(0).normal(size=(2, 30_000)), "o")
    assert len(Image(figure).svg) < 1_000_000


def test_numbers_follow_apa_style():
    data = pd.DataFrame(
        {"term": list("abcd"), "b": [-0.5, 0.25, 1e-7, np.nan], "p_value": [4e-4, 0.0312, 1, 0.5]}
    )
    columns = {
        "term": DisplayColumn("Term"),
        "b": DisplayColumn("b", ".2g"),
        "r": DisplayColumn("r", BoundedSpec(".2f")),
        "p_value": DisplayColumn("p", ".3g"),
    }
    (section,) = lay_out_table(ResultTable("t", "T", data.assign(r=data["b"]), columns)).sections
    assert section.rows == [
        ["a", "−0.5", "−.50", "< .001"],
        ["b", "0.25", ".25", ".031"],
        ["c", "1 × 10⁻⁷", ".00", "> .999"],
        ["d", "—", "—", ".500"],
    ]


def test_interval_is_in_brackets():
    column = DisplayColumn("95% interval", ".1f", "upper", "{} to {}")
    table = ResultTable("t", "T", pd.DataFrame({"lower": [-1], "upper": [2]}), {"lower": column})
    (section,) = lay_out_table(table).sections
    assert (section.header, section.rows) == (["95% CI"], [["[−1.0, 2.0]"]])


def test_wide_table_is_split_to_fit_page():
    headings = [f"Column {index}" for index in range(30)]
    table = lay_out_table(ResultTable.from_matrix("t", "T", np.full((50, 30), 1e6), range(50), headings))
    assert [heading for section in table.sections for heading in section.header[1:]] == headings
    assert max(sum(section.widths) for section in table.sections) <= TEXT_WIDTH + 1e-9
    assert format_latex_table(table, "t").count(r"\endhead") == len(table.sections) > 1


def test_latex_escapes_commands_and_ligatures():
    assert escape_latex("[a]--b 5% #1 ~χ²\n\n") == r"{[}a]-{}-b 5\% \#1 \textasciitilde{}$\chi$$^{2}$  "


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Another (index 0.41) is as good: --partition 2 gives it.", "Another (index 0.41) is as good."),
        ("""Left out "it's --k 2" (else give --items).""", """Left out "it's --k 2"."""),
        ("Counts: 'a (n)' (else give --measurements).", "Counts: 'a (n)'."),
        ("A partition is as good: --k 4 gives it.", "A partition is as good."),
        ("Row 2 is far. Check it; naming a --metric keeps it.", "Row 2 is far. Check it."),
        (
            "They are weights. If not, give --weight-type frequency (weight_type in Python).",
            "They are weights.",
        ),
        ("To divide the rows, give --k.", ""),
        ("Column 'a --k. B' is -1.5 (p = 0.01).", "Column 'a --k. B' is −1.5 (p = .010)."),
    ],
)
def test_prose_loses_hints_only(text, expected):
    assert edit_prose(text) == expected


def test_title_case_preserves_names():
    assert (
        format_title_case("mean of pH and body mass by cluster", ["body mass"])
        == "Mean of pH and body mass by Cluster"
    )


def test_every_work_has_apa_citation():
    for key in WORKS:
        citation, (reference,) = resolve_citations([f"[{key}]"])
        assert re.fullmatch(r"\([^,&]+( & [^,&]+)?, \d{4}\)", citation)
        assert reference.italic


def test_worker_renders_same_vector_files():
    def draw_figure():
        figure, (ax,) = style.create_panels()
        ax.plot([0, 1, 3], "o-")
        ax.set_xlabel("größe")
        return figure

    with start_worker() as defer:
        files = Image(draw_figure(), defer).vector_files
    assert list(files) == ["svg", "pdf"]
    assert files == Image(draw_figure()).vector_files
