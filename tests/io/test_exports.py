"""The layouts and cells that survey tools and statistics packages write."""

import numpy as np
import openpyxl
import pandas as pd
import pyreadstat
import pytest

from mixtura import InputError, read_table
from mixtura.io.roles import decide_roles
from mixtura.io.table import read_file
from mixtura.schema.schema import Schema

N = 60
ITEMS = ("q1", "q2", "q3", "q4")
LABELS = dict(enumerate(["Never", "Rarely", "Sometimes", "Often", "Always"], 1))


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def answers(rng):
    return pd.DataFrame(rng.integers(1, 6, (N, 4)), columns=ITEMS)


@pytest.fixture
def write(tmp_path):
    def write(content, encoding="utf-8"):
        text = content if isinstance(content, str) else content.to_csv(index=False)
        (tmp_path / "data").write_text(text, encoding=encoding)
        return tmp_path / "data"

    return write


SUBHEADERS = {
    "question texts": "I walk,I cook,I read,I swim\n",
    "qualtrics": "q1,q2,q3,How often?\n" + ",".join(["{'ImportId': 'QID'}"] * 4) + "\n",
    "qualtrics with an empty row": "a,b,c,d\n\n" + ",".join(["{'ImportId': 'QID'}"] * 4) + "\n",
    "orange": "d,d,discrete,d\n,,,\n",
    "types": "integer,integer,factor,factor\n",
    "two languages": "I walk,I cook,I read,I swim\nIch gehe,Ich koche,Ich lese,Ich schwimme\n",
}


@pytest.mark.parametrize("subheader", SUBHEADERS.values(), ids=SUBHEADERS)
@pytest.mark.parametrize("labels", [{}, LABELS], ids=["numbers", "text"])
def test_subheader_rows_are_skipped(write, answers, subheader, labels):
    expected = answers.replace(labels).infer_objects()
    path = write("q1,q2,q3,q4\n" + subheader + expected.to_csv(index=False, header=False))
    assert read_table(path).to_dict("list") == expected.to_dict("list")
    assert read_file(path, header=1, header_rows=1).n_rows > N


def test_header_with_blank_index_name_above_text_is_detected(write, answers):
    data = read_table(write(answers.replace(LABELS).to_csv()))
    assert (list(data), len(data)) == (["column 1", *ITEMS], N)


def test_first_respondent_with_unique_answers_is_kept(write, answers):
    answers = answers.replace(LABELS)
    answers.iloc[0] = "Refused"
    assert len(read_table(write(answers))) == N
    answers.iloc[0] = ["Other", "Unsure", "Twice", "Often"]
    assert len(read_table(write(answers))) == N


@pytest.mark.parametrize("labels", [{}, LABELS], ids=["numbers", "text"])
def test_grid_header_rows_are_merged(write, answers, labels):
    body = answers.replace(labels).assign(q5=answers["q1"].replace(labels)).set_axis(range(9000, 9000 + N))
    data = read_table(
        write(
            "RespondentID,Rent?,Library,,Park,\n,Response,Hours,Staff,Noise,Staff\n"
            + body.to_csv(header=False)
        )
    )
    assert list(data) == ["RespondentID", "Rent?", "Hours", "Library - Staff", "Noise", "Park - Staff"]
    assert len(data) == N


@pytest.mark.parametrize("header", ["", "q1 q2 q3 q4\n"])
@pytest.mark.parametrize(("marker", "template"), [("", "{:>8}"), ("", "{:<8}"), ("*", "{:>10}"), ("", "{} ")])
def test_space_separated_missing_fields_keep_their_columns(write, answers, rng, header, marker, template):
    expected = answers.mask(rng.random((N, 4)) < 0.12)
    cells = expected.map("{:.3f}".format, na_action="ignore").fillna(marker)
    lines = (
        "".join(map(template.format, row))[: -1 if template == "{} " else None] for row in cells.to_numpy()
    )
    np.testing.assert_array_equal(read_table(write(header + "\n".join(lines))), expected)


def test_unaligned_short_row_raises_input_error(write):
    with pytest.raises(InputError, match="Row 3 has too few cells"):
        read_table(write("a b c\n1.25 20 3\n10 2.5\n4 5.125 600\n7 8 9\n"))


METADATA = {
    "qualtrics": ["Status", "Progress", "Duration (in seconds)", "LocationLatitude", "Q9_Page Submit"],
    "surveymonkey": ["Collector ID", "Custom Data 1"],
    "limesurvey": ["lastpage", "seed", "interviewtime"],
    "redcap": ["redcap_repeat_instance", "baseline_complete"],
    "sosci": ["TIME001", "TIME_SUM", "MAXPAGE", "MISSING"],
}


@pytest.mark.parametrize("names", METADATA.values(), ids=METADATA)
def test_metadata_is_left_out_unless_requested(write, answers, rng, names):
    table = read_file(write(answers.assign(**{name: rng.integers(0, 3, N) for name in names})))
    assert decide_roles(table).names == ITEMS
    assert decide_roles(table, measurements=names[:1]).measurements == (names[0],)


@pytest.mark.parametrize("name", ["status", "progress", "disease_duration", "lipid", "uric_acid", "paid"])
def test_ordinary_name_is_kept(write, answers, rng, name):
    assert name in decide_roles(read_file(write(answers.assign(**{name: rng.integers(10, 70, N)})))).names


@pytest.mark.parametrize("name", ["STUDYID", "FAMID", "idschool", "pupil"])
def test_nested_identifier_is_left_out(write, answers, name):
    identifiers = 101_000 + np.arange(N) // 20 * 1000 + np.arange(N) % 20
    assert decide_roles(read_file(write(answers.assign(**{name: identifiers})))).names == ITEMS


@pytest.mark.parametrize("marks", [["Bus", "Car", "Taxi"], [1, 1, 1], [1, 2, 3], ["x"]])
def test_blank_checkbox_is_unchecked(write, answers, rng, marks):
    is_checked = rng.random((N, len(marks))) < 0.4
    boxes = pd.DataFrame([marks] * N).where(is_checked).add_prefix("travel_")
    data = answers.join(boxes)
    schema = Schema.from_dict(decide_roles(read_file(write(data))).to_dict())
    np.testing.assert_array_equal(schema.prepare(read_file(write(data)))[list(boxes)].astype(int), is_checked)
    np.testing.assert_array_equal(
        schema.prepare(read_file(write(data[:1])))[list(boxes)].astype(int), is_checked[:1]
    )


def test_checkbox_marks_may_differ_in_spelling(write, answers):
    data = answers.assign(bus=["Bus", "BUS.", None] * 20, car=[None, "Car"] * 30)
    assert decide_roles(read_file(write(data))).checkboxes == ("bus", "car")


def test_constants_with_missing_values_are_not_checkboxes(write, answers):
    data = answers.assign(site="Oslo", wave=1)
    data.loc[:20, ["site", "wave"]] = None
    assert decide_roles(read_file(write(data))).names == ITEMS


@pytest.mark.parametrize(
    ("values", "codes"),
    [
        (range(1, 6), [-9, -8, -7, -6, -4]),
        (range(1, 6), [-2, -1]),
        (range(1, 5), [7, 8, 9]),
        (range(1, 8), [9]),
        (range(1, 8), [-99, 99]),
        (range(11), [77, 88, 99]),
        (range(18, 80), [99]),
        (range(18, 80), [-1, 998, 999]),
        (range(0, 90_000, 1000), [-9]),
        (np.linspace(-2, 2, 50), [-999]),
        (np.linspace(0, 30, 50), [99.99]),
        (["yes", "no"], [-99]),
    ],
)
def test_missing_codes_raise_input_error_until_declared(write, values, codes):
    path = write(pd.DataFrame({"x": [*values, *codes] * 6}))
    with pytest.raises(InputError, match=f"--missing={','.join(map(str, codes))} "):
        decide_roles(read_file(path))
    for option, missing_count in (("missing", 6 * len(codes)), ("not_missing", 0)):
        table = read_file(path, **{option: codes})
        assert decide_roles(table).prepare(table)["x"].isna().sum() == missing_count


def test_read_table_notes_suspected_code(write):
    assert "--missing=-99" in read_table(write("x\n1.5\n2.5\n-99\n4\n")).attrs["notes"][-1]


def test_ordinary_distributions_have_no_missing_codes(write, rng):
    samplers = [
        lambda: rng.poisson(1.5, 100),
        lambda: rng.negative_binomial(1, 0.4, 100),
        lambda: rng.lognormal(2, 1, 100).round(),
        lambda: rng.normal(8, 5, 100).round(),
        lambda: rng.integers(0, 100, 100),
        lambda: rng.choice([-2, -1, 1, 2], 100),
        lambda: rng.choice([-1, 0, 1], 100),
    ]
    data = pd.DataFrame([sample() for sample in samplers * 20]).T.add_prefix("x")
    assert len(decide_roles(read_file(write(data))).names) == data.shape[1]


def test_missing_code_matches_single_precision(tmp_path):
    pd.DataFrame({"a": np.float32([1.5, 2.5, 999.9])}).to_stata(tmp_path / "x.dta", write_index=False)
    np.testing.assert_array_equal(read_table(tmp_path / "x.dta", missing=999.9)["a"], [1.5, 2.5, np.nan])


@pytest.mark.parametrize("error", ["#NULL!", "#DIV/0!", "#NAME?", "#REF!"])
def test_spreadsheet_errors_are_missing(write, tmp_path, error):
    data = pd.DataFrame({"a": ["yes", error, "no", "no"], "b": [1, 2, error, 4]})
    data.to_excel(tmp_path / "x.xlsx", index=False)
    for path in (write(data), tmp_path / "x.xlsx"):
        result = read_table(path)
        assert result.isna().sum().tolist() == [1, 1]
        assert "Spreadsheet errors" in result.attrs["notes"][-1]


def test_na_is_a_category_beside_regions(write):
    regions = pd.DataFrame({"area": ["NA", "EU", "AS"] * 4, "x": np.arange(12) / 2})
    schema = decide_roles(read_file(write(regions)), items=["area"])
    assert schema.levels == (("AS", "EU", "NA"),)
    assert schema.prepare(read_file(write(regions[:1])))["area"].tolist() == ["NA"]
    assert read_table(write(regions), missing="NA")["area"].count() == 8
    states = write(regions.replace({"EU": "NY", "AS": "TX"}))
    assert read_table(states)["area"].count() == 8
    assert read_table(states, not_missing="NA")["area"].count() == 12


def test_value_labels_are_never_missing(tmp_path):
    labels = {"q": {1: "NA", 2: ".", 3: "?"}}
    pyreadstat.write_sav(pd.DataFrame({"q": [1, 2, 3] * 3}), tmp_path / "x", variable_value_labels=labels)
    table = read_file(tmp_path / "x")
    assert decide_roles(table).prepare(table)["q"].tolist() == ["NA", ".", "?"] * 3


def test_end_labels_and_identifiers_of_new_spss_file(tmp_path):
    def read_values(values):
        data = pd.DataFrame({"id": np.arange(len(values)) + 7.0, "q": values})
        pyreadstat.write_sav(data, tmp_path / "x", variable_value_labels={"q": {1: "never", 5: "always"}})
        return read_file(tmp_path / "x")

    schema = decide_roles(read_values([1, 2, 3, 4, 5] * 3))
    assert schema.prepare(read_values([5, 1]))["q"].tolist() == ["5", "1"]
    assert schema.select_identifiers(read_values([5, 1])).to_csv(index=False).split() == ["id", "7", "8"]


def test_stray_cell_is_not_a_row(tmp_path):
    book = openpyxl.Workbook()
    for row in (["a", "b"], [1.5, 2], [2.5, 3], [3.5, 9]):
        book.active.append(row)
    book.active["H5000"] = "note"
    book.save(tmp_path / "x.xlsx")
    assert read_table(tmp_path / "x.xlsx").to_dict("list") == {"a": [1.5, 2.5, 3.5], "b": [2, 3, 9]}


def test_partly_typed_unit_needs_one_scale(write):
    assert read_table(write("h,x\n190,1\n188 cm,2\n160cm,3\n153,4\n"))["h"].tolist() == [190, 188, 160, 153]
    for cells in ("1.9,1\n188 cm,2\n160cm,3\n153,4\n170,5", "0.12,1\n12%,2\n15%,3"):
        with pytest.raises(InputError, match="row 2"):
            read_table(write(f"h,x\n{cells}\n"))


def test_genotypes_stay_distinct(write):
    table = read_file(write(pd.DataFrame({"gene": ["AA", "Aa", "aa", "unk"] * 3})))
    assert decide_roles(table).levels == (("AA", "Aa", "aa", "unk"),)


def test_stray_quotes_raise_input_error(write):
    with pytest.raises(InputError, match="lines 2 and 12"):
        read_table(write('x,t\n1,"a\n' + "2,b\n" * 9 + '3,c"\n4,d\n'))
    assert read_table(write('x,n,t\n0.0,0,"a;\n;z"\n')).to_numpy().tolist() == [[0, 0, "a;\n;z"]]


@pytest.mark.parametrize(
    ("name", "encoding"), [("рост", "cp1251"), ("ВЕС_1", "cp1251"), ("ύψος", "cp1253"), ("גובה", "cp1255")]
)
def test_non_latin_code_page_raises_input_error(write, name, encoding):
    path = write(f"{name},y\n" + "1,2\n3,4\n" * 100, encoding)
    with pytest.raises(InputError, match="--encoding"):
        read_table(path)
    assert list(read_table(path, encoding=encoding)) == [name, "y"]


@pytest.mark.parametrize("name", ["créée", "päivämäärä", "Größe", "þíð", "Óþægð", "jäääär", "öö", "¼½¾"])
def test_western_word_is_read_as_windows_1252(write, name):
    assert list(read_table(write(f"{name},y\n1,2\n3,4\n", "cp1252"))) == [name, "y"]


@pytest.mark.parametrize("name", ["wt", "Weight", "wgt", "freq"])
@pytest.mark.parametrize("maximum", [4, 40])
def test_small_integer_weight_beside_measurements_raises_input_error(write, rng, name, maximum):
    data = pd.DataFrame({"x": rng.normal(size=N), "y": rng.normal(size=N), name: rng.integers(1, maximum, N)})
    table = read_file(write(data))
    with pytest.raises(InputError, match=r"--weights .* --measurements .* --ignore"):
        decide_roles(table)
    assert decide_roles(table, measurements=[name]).names == ("x", "y", name)
    assert (
        decide_roles(table, reserved=[name]).names == decide_roles(table, ignore=[name]).names == ("x", "y")
    )


@pytest.mark.parametrize(
    ("name", "low", "high", "decimals"),
    [("wt", 1.5, 5.5, 3), ("Weight", 56, 2030, 0), ("Frequency", 1, 40, 0)],
)
def test_measured_weight_or_frequency_is_a_measurement(write, rng, name, low, high, decimals):
    data = pd.DataFrame({"x": rng.normal(size=N), name: rng.uniform(low, high, N).round(decimals)})
    assert decide_roles(read_file(write(data))).measurements == ("x", name)


@pytest.mark.parametrize("names", [("latitude", "longitude", "duration"), ("lat", "long", "time_taken_sec")])
def test_location_and_duration_are_left_out_only_beside_items(write, answers, rng, names):
    data = answers.assign(**{name: rng.uniform(10, 60, N) for name in ("age", *names)})
    table = read_file(write(data))
    schema = decide_roles(table)
    assert schema.names == ("age", *ITEMS)
    assert all(name in " ".join(schema.notes) for name in names)
    assert decide_roles(table, measurements=names).measurements == ("age", *names)
    assert decide_roles(table, ignore=ITEMS).names == ("age", *names)
    assert decide_roles(read_file(write(data[list(names)]))).names == names


def test_sampling_design_columns_are_not_clustered(write, answers, rng):
    design = {
        "SEQN": rng.choice(90_000, N, replace=False),
        "SDMVPSU": rng.integers(1, 3, N),
        "strata": rng.integers(100, 115, N),
        "WTFINAL": rng.lognormal(7, 0.5, N).round(1),
    }
    assert decide_roles(read_file(write(answers.assign(**design)))).names == ITEMS


def test_assumed_code_page_gets_a_note(write):
    assert "--encoding" in read_table(write("Größe,x\n1,2\n3,4\n", "cp1252")).attrs["notes"][0]
    assert not read_table(write("Größe,x\n1,2\n3,4\n", "cp1252"), encoding="cp1252").attrs["notes"]
    assert not read_table(write("Größe,x\n1,2\n3,4\n")).attrs["notes"]
