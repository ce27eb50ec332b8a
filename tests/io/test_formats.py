import numpy as np
import openpyxl
import pandas as pd
import pyreadstat
import pytest

from mixtura import InputError, datasets, read_table
from mixtura.io.roles import decide_roles
from mixtura.io.table import read_file

WRITERS = {
    "xlsx": lambda data, path: data.to_excel(path, index=False),
    "parquet": lambda data, path: data.to_parquet(path),
    "sav": lambda data, path: pyreadstat.write_sav(data, path),
    "dta": lambda data, path: data.to_stata(path, write_index=False),
}


@pytest.mark.parametrize("suffix", WRITERS)
def test_format_is_detected_from_content(tmp_path, suffix):
    data = datasets.iris().rename(columns=lambda name: name.replace(".", "_")).assign(who="007")
    data.iloc[3, 1] = np.nan
    WRITERS[suffix](data, tmp_path / f"iris.{suffix}")
    path = (tmp_path / f"iris.{suffix}").rename(tmp_path / "iris.csv")
    pd.testing.assert_frame_equal(read_table(path), data)
    assert len(read_table(path, skip_rows=[5])) == 149
    path.write_bytes(path.read_bytes()[:600])
    with pytest.raises(InputError, match="damaged"):
        read_table(path)


def test_workbook_sheet_selection_and_row_numbers(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["A cover sheet"])
    for name, last in (("Good", 2.5), ("Bad", "oops")):
        sheet = book.create_sheet(name)
        for row in (
            [],
            ["A title"],
            [None, "x", "y"],
            [None, 1.234, "1,5"],
            [None, 2.345, "2,5"],
            [None, last, 3],
        ):
            sheet.append(row)
    book.save(tmp_path / "book.xlsx")
    assert read_table(tmp_path / "book.xlsx").to_dict("list") == {
        "x": [1.234, 2.345, 2.5],
        "y": [1.5, 2.5, 3],
    }
    with pytest.raises(InputError, match="row 6 has 'oops'"):
        read_table(tmp_path / "book.xlsx", sheet="bad")
    with pytest.raises(InputError, match="did you mean 'Good'"):
        read_table(tmp_path / "book.xlsx", sheet="God")


@pytest.mark.parametrize("suffix", ["sav", "dta"])
def test_value_labels_keep_numeric_codes(tmp_path, suffix):
    data = pd.DataFrame({"pain": [1, 2, 3, 9] * 3, "scale": [1, 2, 3, 3] * 3})
    labels = {"pain": {1: "None", 2: "Mild", 3: "Severe", 9: "Refused"}, "scale": {1: "Low", 3: "High"}}
    write = getattr(pyreadstat, f"write_{suffix}")
    write(data.astype("int32"), tmp_path / "survey", variable_value_labels=labels)
    table = read_file(tmp_path / "survey", missing=[9])
    assert decide_roles(table, items=["pain"]).levels == (("None", "Mild", "Severe"), ("1", "2", "3"))
    np.testing.assert_array_equal(table.get_numbers("pain")[:4], [1, 2, 3, np.nan])


def test_spss_missing_ranges_are_applied(tmp_path):
    pyreadstat.write_sav(pd.DataFrame({"x": [1.5, -99]}), tmp_path / "x.sav", missing_ranges={"x": [-99]})
    np.testing.assert_array_equal(read_table(tmp_path / "x.sav")["x"], [1.5, np.nan])


def test_parquet_named_index_becomes_column(tmp_path):
    pd.DataFrame({"id": ["a", "b"], "x": pd.Categorical([1, 2])}).set_index("id").to_parquet(tmp_path / "x")
    assert read_table(tmp_path / "x").to_dict("list") == {"id": ["a", "b"], "x": [1, 2]}
