import numpy as np
import pandas as pd
import pytest

from mixtura import InputError, Mixture, datasets, save
from mixtura.io.formats import from_frame
from mixtura.io.models import load_parts
from mixtura.io.roles import decide_roles
from mixtura.io.table import read_file
from mixtura.schema.names import match_names

N = 60


@pytest.fixture
def questionnaire():
    rng = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "n": np.arange(1, N + 1),
            "who": [f"{number:03}" for number in rng.permutation(N)],
            "Subject": rng.permutation(9000)[:N],
            "Height (cm)": rng.normal(170, 9, N).round(1),
            "age": rng.integers(18, 80, N),
            "q1": rng.integers(1, 6, N),
            "smokes": rng.choice(["yes", "no"], N),
            "pain": rng.choice(["None", "Mild", "Severe"], N),
            "seen": pd.date_range("2024-01-01", periods=N).strftime("%d/%m/%Y"),
            "comment": [f"it was quite a long day, {number}" for number in range(N)],
            "site": 3,
            "unused": np.nan,
        }
    )


@pytest.fixture
def write_and_read(tmp_path):
    def read(data, **options):
        data.to_csv(tmp_path / "data.csv", index=False)
        return read_file(tmp_path / "data.csv", **options)

    return read


def test_decide_roles_classifies_and_reports_each_column(questionnaire, write_and_read):
    table = write_and_read(questionnaire)
    schema = decide_roles(table)
    assert schema.measurements == ("Height (cm)", "age")
    assert schema.items == ("q1", "smokes", "pain")
    assert schema.levels == (("1", "2", "3", "4", "5"), ("no", "yes"), ("Mild", "None", "Severe"))
    assert dict(schema.left_out) == {
        "n": "a row number",
        "who": "an identifier",
        "Subject": "an identifier",
        "seen": "a date or time",
        "comment": "text with too many different values",
        "site": "constant",
        "unused": "empty",
    }
    assert all(repr(name) in " ".join(schema.notes) for name, _ in schema.left_out)
    assert schema.select_identifiers(table).to_dict("list") == questionnaire[["n", "who", "Subject"]].to_dict(
        "list"
    )


def test_groupings_are_excluded_unless_requested():
    iris = datasets.iris()
    for data in (iris, iris.assign(Species=np.repeat([0, 1, 2], 50))):
        schema = decide_roles(from_frame(data))
        assert (len(schema.measurements), schema.items, schema.groupings) == (4, (), ("Species",))
        assert decide_roles(from_frame(data), items=["species"]).items == ("Species",)
        assert decide_roles(from_frame(data), reserved=["species"]).left_out == ()


def test_measurements_are_not_excluded():
    sorted_incomes = np.arange(30) ** 2 + 1000
    data = pd.DataFrame({"income": sorted_incomes, "acid": sorted_incomes / 7, "index": sorted_incomes / 9})
    assert decide_roles(from_frame(data)).measurements == ("income", "acid", "index")
    assert decide_roles(from_frame(pd.DataFrame({"x": range(6)}))).measurements == ("x",)
    assert decide_roles(from_frame(pd.DataFrame({"x": [1, 2], "y": [10, 20]}))).measurements == ("x", "y")


def test_options_override_inferred_roles(questionnaire, write_and_read):
    table = write_and_read(questionnaire)
    assert decide_roles(table, columns=["who,pain", "SITE"]).names == ("who", "pain")
    assert decide_roles(table, ignore=["age:smokes"], items=["pain"]).names == ("Height (cm)", "pain")
    assert decide_roles(table, measurements=["q1"]).measurements == ("Height (cm)", "age", "q1")
    assert decide_roles(table, treat_as="measurements").names == ("Height (cm)", "age", "q1")
    assert decide_roles(table, treat_as="items").measurements == ()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"columns": ["hieght"]}, r"did you mean 'Height \(cm\)'"),
        ({"columns": ["seen"]}, "is a date or time"),
        ({"columns": ["site"]}, "No column is left.*constant"),
        ({"measurements": ["pain"]}, "should hold numbers"),
        ({"measurements": ["q1"], "items": ["q1"]}, "both"),
    ],
)
def test_invalid_column_selection_raises_input_error(questionnaire, write_and_read, options, message):
    with pytest.raises(InputError, match=message):
        decide_roles(write_and_read(questionnaire), **options)


def test_match_names_ignores_case_but_not_signs():
    names = ["Sepal.Length", "a,b", "CD4+", "CD4-", "Q1.1"]
    assert match_names(["sepal length", "a,b", "cd4-,3"], names) == ["Sepal.Length", "a,b", "CD4-", "CD4+"]
    with pytest.raises(InputError, match="no column 'Q11'"):
        match_names(["Q11"], names)


@pytest.mark.parametrize(("column", "cell"), [("age", "forty"), ("q1", "refused"), ("age", "inf")])
def test_invalid_cell_raises_only_in_used_column(questionnaire, write_and_read, column, cell):
    questionnaire[column] = questionnaire[column].astype(str).mask(questionnaire.index == 40, cell)
    with pytest.raises(InputError, match=f"'{column}'.* row 42"):
        decide_roles(write_and_read(questionnaire))
    assert column not in decide_roles(write_and_read(questionnaire), ignore=[column]).names
    assert column in decide_roles(write_and_read(questionnaire, missing=[cell])).names


@pytest.mark.parametrize(("column", "code"), [("Height (cm)", -99), ("age", 999), ("q1", 9), ("q1", -1)])
def test_suspected_missing_code_raises_input_error(questionnaire, write_and_read, column, code):
    assert "--missing" not in " ".join(decide_roles(write_and_read(questionnaire)).notes)
    questionnaire.loc[3, column] = code
    with pytest.raises(InputError, match=f": {code}\\..*--missing=.*--not-missing="):
        decide_roles(write_and_read(questionnaire))
    table = write_and_read(questionnaire, not_missing=[f"{column}={code}"])
    assert float(decide_roles(table).prepare(table).loc[3, column]) == code


def test_spelling_variants_are_merged():
    data = pd.DataFrame({"a": ["yes", "yes", "Yes.", "no"] * 3, "gene": ["AA", "Aa", "aa"] * 4})
    schema = decide_roles(from_frame(data))
    assert schema.levels == (("yes", "no"), ("AA", "Aa", "aa"))
    assert schema.prepare(from_frame(data))["a"].tolist() == ["yes", "yes", "yes", "no"] * 3
    assert schema.notes == ("In 'a', 'Yes.', 'yes' are one answer.",)


def test_saved_schema_prepares_another_file(questionnaire, write_and_read, tmp_path):
    questionnaire.loc[0, ["age", "q1"]] = -99
    table = write_and_read(questionnaire, missing=[-99])
    expected = decide_roles(table).prepare(table)
    save(Mixture([1], [[0]], [[[1]]]), tmp_path / "model.json", roles=decide_roles(table))
    schema = load_parts(tmp_path / "model.json")["roles"]
    other = (
        questionnaire.iloc[:5, ::-1]
        .assign(smokes=questionnaire["smokes"].str.upper())
        .rename(columns=str.upper)
    )
    pd.testing.assert_frame_equal(schema.prepare(write_and_read(other)), expected[:5])
    assert expected.loc[0].isna().tolist() == [False, True, True, False, False]


def test_prepare_rejects_missing_column_and_unseen_answer(questionnaire, write_and_read):
    schema = decide_roles(write_and_read(questionnaire))
    with pytest.raises(InputError, match=r"needs: 'age' \(did you mean 'ages'\?\), 'pain'\."):
        schema.prepare(write_and_read(questionnaire.drop(columns="pain").rename(columns={"age": "ages"})))
    questionnaire.loc[7, "pain"] = "Awful"
    with pytest.raises(InputError, match="'pain' has the answer 'Awful' in row 1008"):
        schema.prepare(from_frame(questionnaire, first_row=1001))
