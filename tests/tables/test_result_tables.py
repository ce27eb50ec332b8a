import json

import numpy as np
import pandas as pd
from rich.cells import cell_len

from mixtura.tables.html import format_html_table
from mixtura.tables.json_values import to_json_value
from mixtura.tables.layout import format_cells, split_table
from mixtura.tables.table import DisplayColumn, ResultTable
from mixtura.tables.terminal import format_table


def test_cells_follow_column_formats_and_data_stay_numeric():
    data = pd.DataFrame({"name": ["a", "b"], "size": [1200, 2.5], "gap": [-1e-9, np.nan], "hidden": [1, 2]})
    columns = {
        "name": DisplayColumn("Name"),
        "size": DisplayColumn("Size"),
        "gap": DisplayColumn("Gap", ".2f"),
    }
    table = ResultTable("sizes", "Sizes", data, columns)
    assert format_cells(table) == [["Name", "Size", "Gap"], ["a", "1,200", "0.00"], ["b", "2.5", "-"]]
    assert table.to_records()[0] == {"name": "a", "size": 1200, "gap": -1e-9, "hidden": 1}


def test_paired_columns_share_a_cell_in_the_row_format():
    matrices = {"mean": np.array([[1.234], [10.0]]), "sd": np.array([[0.5], [2.0]])}
    table = ResultTable.from_matrix_pair(
        "means", "Means", matrices, ["x", "y"], ["1"], row_specs=[".2f", ".0f"]
    )
    assert format_cells(table) == [["", "1"], ["x", "1.23 (0.50)"], ["y", "10 (2)"]]
    assert table.data.loc["x"].to_dict() == {"mean_1": 1.234, "sd_1": 0.5}


def test_split_table_keeps_every_cell():
    table = ResultTable.from_matrix(
        "wide", "T", [np.arange(30.0)], ["row"], list(map(str, range(30))), spec="010.0f"
    )
    sections = list(split_table(table, 80))
    assert [cell for section in sections for cell in section.rows[0][1:]] == [f"{j:010}" for j in range(30)]
    assert all(section.rows[0][0] == "row" and len("  ".join(section.rows[0])) <= 80 for section in sections)


def test_long_table_states_omitted_rows():
    text = format_table(ResultTable.from_matrix("long", "T", np.ones((70, 1)), range(70), ["n"]))
    assert "The first 60 of 70 rows" in text
    assert text.split("The first")[0].split()[-2:] == ["59", "1"]


def test_terminal_aligns_wide_characters():
    table = ResultTable.from_matrix("t", "T", [[1], [2]], ["身長", "weight"], ["群"])
    assert len({cell_len(line) for line in format_table(table).splitlines()[2:]}) == 1


def test_user_text_is_inert_in_every_format():
    text = "<b>[red]\x1b[2J"
    table = ResultTable.from_matrix("t", text, [[-1]], [text], [text], caption=text)
    assert format_table(table).count("<b>[red] [2J") == 4
    assert format_html_table(table).count("&lt;b&gt;[red]") == 4
    assert "<td>−1</td>" in format_html_table(table)


def test_json_values_are_strict():
    value = to_json_value({1: np.array([[1.5, np.nan]]), "b": (np.int64(2), np.inf, np.arange(2))})
    assert json.dumps(value, allow_nan=False) == '{"1": [[1.5, null]], "b": [2, null, [0, 1]]}'
