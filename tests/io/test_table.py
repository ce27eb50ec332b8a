import csv
import io

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mixtura import InputError, datasets, read_table
from mixtura.io import parser, table

CLEAN = "Größe,weight,kind\n1.5,1200,a\n-2.25,3400,b\n3.5,56000,a\n"
COLUMNS = {"Größe": [1.5, -2.25, 3.5], "weight": [1200, 3400, 56000], "kind": ["a", "b", "a"]}
HEADER, BODY = CLEAN.split("\n", 1)


@pytest.fixture
def read(tmp_path):
    def read(content, **options):
        path = tmp_path / "data.csv"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_table(path, **options)

    return read


def get_cells(data):
    return data.astype(object).where(data.notna(), None).to_dict("list")


SAME_TABLE = {
    "clean": CLEAN,
    **{name: CLEAN.encode(name) for name in ("utf-8-sig", "utf-16", "cp1252")},
    "windows line ends": CLEAN.replace("\n", "\r\n"),
    "doubled line ends": CLEAN.replace("\n", "\r\r\n"),
    "mac line ends": CLEAN.replace("\n", "\r"),
    "tabs": CLEAN.replace(",", "\t"),
    "aligned": CLEAN.replace(",", "   "),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "separator line": "sep=|\n" + CLEAN.replace(",", "|"),
    "spaces": CLEAN.replace(",", " , "),
    "trailing separators": f"{HEADER}\n" + BODY.replace("\n", ",\n"),
    "empty rows and columns": ",,,,\n," + CLEAN.replace("\n", ",\n,,,,\n,"),
    "title": "A study, by us\n\n" + CLEAN,
    "details": "Exported,2024-01-02\nRows,3\n\n" + CLEAN,
    "comments": "# made by, a tool\n" + CLEAN,
    "group names": "Body,Body,Other\n" + CLEAN,
    "units": f"{HEADER}\n(cm),g,\n{BODY}",
    "no units": f"{HEADER}\n-,-,-\n{BODY}",
    "totals and a footnote": CLEAN + "Total,60600,\n\nSource: us\n",
    "code fence": f"```csv\n{CLEAN}```\n",
    "thousands commas": f'{HEADER}\n1.5,"1,200",a\n−2.25,"3,400",b\n3.5,"56,000",a',
    "thousands points": "Größe;weight;kind\n1,5;1.200;a\n-2,25;3.400;b\n3,5;56.000;a",
    "units in cells": f"{HEADER}\n1.5%,1\u00a0200 g,a\n-2.25%,3 400 g,b\n3.5%,56 000 g,a",
}


@pytest.mark.parametrize("content", SAME_TABLE.values(), ids=SAME_TABLE)
def test_file_variants_parse_to_same_table(read, content):
    assert get_cells(read(content)) == COLUMNS


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("x;y\n1,5;2,5\n3,5;4,5", {"x": [1.5, 3.5], "y": [2.5, 4.5]}),
        ("1,5;2,5\n3,5;4,5", {"column 1": [1.5, 3.5], "column 2": [2.5, 4.5]}),
        ("x\n1,5\n2\n3,5", {"x": [1.5, 2, 3.5]}),
        ("x,y\n1,10,\n2,20,", {"x": [1, 2], "y": [10, 20]}),
        ("pain\nNone\nMild\nSevere\nNone", {"pain": ["None", "Mild", "Severe", "None"]}),
        ("who,x\n007,1\n07,2", {"who": ["007", "07"], "x": [1, 2]}),
        ("ID,x\n1.10,1\nNA,2\n1e3,3", {"ID": ["1.10", "NA", "1e3"], "x": [1, 2, 3]}),
        ("card,x\n12345678901234567,1\n,2", {"card": ["12345678901234567", None], "x": [1, 2]}),
        ("x,y\n1,\nNA,NA\n-,4\n.,5\n2,6", {"x": [1, None, None, None, 2], "y": [None, None, 4, 5, 6]}),
        ("x,y\nNA,NA\n1,2", {"x": [None, 1], "y": [None, 2]}),
        ("ok,x\nTRUE,1\n,2\nFALSE,3", {"ok": ["TRUE", None, "FALSE"], "x": [1, 2, 3]}),
        ("x,x,\n1,2,3", {"x": [1], "x (2)": [2], "column 3": [3]}),
        ('"x" "y"\n"1" 5 6\n"2" 7 8', {"column 1": [1, 2], "x": [5, 7], "y": [6, 8]}),
        ("yes,no\nno,no\nyes,yes", {"column 1": ["yes", "no", "yes"], "column 2": ["no", "no", "yes"]}),
        ('a,x\n"1, or\n2",1\n5" nail,2', {"a": ["1, or\n2", '5" nail'], "x": [1, 2]}),
        (
            "rating,x\nAverage,1\nGood,2\nAverage,3",
            {"rating": ["Average", "Good", "Average"], "x": [1, 2, 3]},
        ),
        ("# x y\n1 2\n3 4", {"x": [1, 3], "y": [2, 4]}),
        (",0,1\n0,5,7\n1,6,9", {"column 1": [0, 1], "0": [5, 6], "1": [7, 9]}),
        ("x\n\ufeff\n1\n\ufeff2", {"x": [1, 2]}),
        ("name,x\nAnn,1\nBob,", {"name": ["Ann", "Bob"], "x": [1, None]}),
        ('q\nHow old?\n"{""ImportId"":""Q1""}"\n20\n30\n40\n50', {"q": [20, 30, 40, 50]}),
    ],
)
def test_cell_types_are_inferred(read, content, expected):
    assert get_cells(read(content)) == expected


@pytest.mark.parametrize("names", [["2019", "2020", "2021"], ["0", "1", "2"], ["5 mg", "10 mg", "50 mg"]])
def test_numeric_header_is_detected(read, iris, names):
    data = read(pd.DataFrame(iris[:, :3], columns=names).to_csv(index=False))
    assert list(data) == names
    np.testing.assert_array_equal(data, iris[:, :3])


def test_headerless_file_keeps_first_and_last_rows(read, iris):
    for first in range(0, 140, 7):
        rows = pd.DataFrame(iris[first : first + 10] * 10).round()
        np.testing.assert_array_equal(read(rows.to_csv(index=False, header=False)), rows)


def test_skipped_rows_are_reported(read):
    data = read("Title\nx,y\n" + "1.5,2\n" * 8 + "\n3\n15,16\n")
    assert len(data) == 9
    assert data.attrs["notes"] == [
        "Skipped what stands above the table, which begins in row 2.",
        "Skipped the totals or footnotes under the table, from row 13.",
        "Row 12 has too few cells; the last ones count as missing.",
        "Rows within the table that are empty or skipped: 1.",
    ]
    assert read(CLEAN).attrs["notes"] == []


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("Title\n\nx,y\n1,2\n\n3,oops\n5,6", "'y' should hold numbers, but row 6 has 'oops'"),
        ("x,y\n1,oops\n3,4\n5,6\n7,8", "row 2 has 'oops'"),
        ("x,y\n<0.1,1\n<0.1,2\n0.5,3", "row 2 has '<0.1'"),
        ("x,y\n5 kg,1\n6 kg,2\n700 g,3", "row 4 has '700 g'"),
        ('x,y\n"1,234",1\n"2,345",2', "'1,234' in row 2, which could be 1234 or 1.234.*--decimal"),
        ("x;y\n1.234;1\n2.345;2", "--decimal"),
        ("name,x\nAnn,n/k\nBo,2\nCy,3\nDi,4", "row 2 has 'n/k'"),
        ("oops,2\n3,4\n5,6", "--header 1 if it is the header"),
        ("x,y\n1,2\n3,4,5\n6,7", "Row 3 has 3 cells"),
        ('a,x\nb,1\n"c,2\nd,3', "quotation mark in line 3"),
        ('a,x\n"b,1\nc,2\n"d,3\ne,4', "quotation mark in line 2"),
        ("", "empty"),
        (",,\n \n", "empty"),
        ("x,y\n", "no rows of data"),
        ('[{"x": 1}]', "JSON"),
        (CLEAN + "\0\0", "NUL"),
        (b"\x1f\x8b\x08\x00\x00\x00\x81\x00\x03", "compressed"),
        (b"PK\x03\x04 cut short", "begins like Excel"),
    ],
)
def test_invalid_content_raises_input_error(read, content, message):
    with pytest.raises(InputError, match=message):
        read(content)


@pytest.mark.parametrize(
    ("content", "options", "expected"),
    [
        ("x;y\n1.234;1", {"decimal": "comma"}, {"x": [1234], "y": [1]}),
        ("x;y\n1.234;1", {"decimal": "."}, {"x": [1.234], "y": [1]}),
        ("1,2\n3,4", {"header": 1}, {"1": [3], "2": [4]}),
        ("a\nb", {"header": 0}, {"column 1": ["a", "b"]}),
        ("x:y\n1:2", {"separator": ":"}, {"x": [1], "y": [2]}),
        ("x\nheight\n1\n2", {"skip_rows": [2, 4]}, {"x": [1]}),
        ("x,y\n1.10,1\n3+,2\n2,3", {"text": ["X"]}, {"x": ["1.10", "3+", "2"], "y": [1, 2, 3]}),
        ("id,x\n9,9.0\n1,no\n2,3", {"missing": [9, "no"]}, {"id": [9, 1, 2], "x": [None, None, 3]}),
        ("x,y\n9,9\n1,2", {"missing": "y=9"}, {"x": [9, 1], "y": [None, 2]}),
        ("рост\n1".encode("cp1251"), {"encoding": "windows-1251"}, {"рост": [1]}),
    ],
)
def test_options_override_inference(read, content, options, expected):
    assert get_cells(read(content, **options)) == expected


@pytest.mark.parametrize(
    "options",
    [
        {"separator": "ab"},
        {"decimal": ";"},
        {"header": 99},
        {"sheet": 1},
        {"encoding": "x"},
        {"missing": "z=1"},
    ],
)
def test_invalid_option_raises_input_error(read, options):
    with pytest.raises(InputError, match=next(iter(options)).replace("missing", "no column 'z'")):
        read(CLEAN, **options)


def test_missing_or_oversized_file_raises_input_error(read, tmp_path, monkeypatch):
    monkeypatch.setattr(table, "MAX_BYTES", 10)
    with pytest.raises(InputError, match="at most"):
        read(CLEAN)
    with pytest.raises(InputError, match=r"did you mean 'data\.csv'"):
        read_table(tmp_path / "dta.csv")


def test_read_table_reads_standard_input(monkeypatch):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(CLEAN.encode("utf-16"))))
    assert get_cells(read_table("-")) == COLUMNS


def test_regular_file_matches_pandas():
    pd.testing.assert_frame_equal(read_table(datasets.DATA_DIRECTORY / "iris.csv"), datasets.iris())


@pytest.fixture
def small_chunks(monkeypatch):
    monkeypatch.setattr(parser, "_CHUNK_BYTES", 500)
    monkeypatch.setattr(parser, "_MIN_CHUNK_ROWS", 1)


def test_irregular_cells_in_last_chunk_are_detected(read, small_chunks):
    start = "a,b,c\n" + '12,1.5,"two\nlines"\n' * 400
    data = read(start + "007,-,z\n")
    assert get_cells(data.iloc[-2:]) == {"a": ["12", "007"], "b": [1.5, None], "c": ["two\nlines", "z"]}
    with pytest.raises(InputError, match="row 402 has 'oops'"):
        read(start + "1,oops,z\n")
    with pytest.raises(InputError, match="Row 402 has 4 cells"):
        read(start + "1,2,3,4\n1,2\n")


@given(
    rows=st.lists(
        st.tuples(
            st.floats(-1e12, 1e12),
            st.integers(-999, 999),
            st.text(',;"\n\t é', max_size=4).map("a{}z".format),
        ),
        min_size=1,
    ),
    separator=st.sampled_from(",;\t"),
)
def test_csv_module_output_round_trips(tmp_path_factory, rows, separator):
    path = tmp_path_factory.mktemp("written") / "data.csv"
    with path.open("w", encoding="utf-8", newline="") as stream:
        csv.writer(stream, delimiter=separator).writerows([("x", "y", "z"), *rows])
    assert list(read_table(path, decimal=".").itertuples(index=False, name=None)) == rows


def test_unicode_minus_is_decoded_as_utf_8(read):
    values = np.random.default_rng(0).normal(size=30).round(3)
    rows = (f"P{row:03},{value},{'yes' if row % 2 else 'no'}" for row, value in enumerate(values))
    assert read("\n".join(["id,y,p", *rows]).replace("-", "−"))["y"].tolist() == values.tolist()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("name", ["€", "°C", "“a”", "é%", "coding: cp1252 é"])
def test_encoding_is_detected_from_one_non_ascii_character(tmp_path, name, encoding):
    (tmp_path / "data.csv").write_text(f"{name},y\n1,2\n3,4\n", encoding=encoding)
    assert list(read_table(tmp_path / "data.csv")) == [name, "y"]
    assert list(read_table(tmp_path / "data.csv", encoding=encoding)) == [name, "y"]


@pytest.mark.parametrize(
    "late", ["007", "+49", "-3", "1.0", "1e3", "NA", "TRUE", "12345678901234567890", "x"]
)
@pytest.mark.parametrize("prefix", ["", "P"])
def test_identifier_in_last_chunk_is_preserved(tmp_path, monkeypatch, prefix, late):
    monkeypatch.setattr("mixtura.io.parser._CHUNK_BYTES", 1)
    monkeypatch.setattr("mixtura.io.parser._MIN_CHUNK_ROWS", 100)
    typed = [f"{prefix}{row}" for row in range(1, 200)] + [late] * 300
    (tmp_path / "data.csv").write_text("id,x\n" + "".join(f"{cell},1.5\n" for cell in typed))
    assert read_table(tmp_path / "data.csv")["id"].tolist() == typed
