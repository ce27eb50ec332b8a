"""The sentences and tables of a longitudinal study, as a paper needs them."""

import re

import docx
import numpy as np
import pandas as pd
import pytest
from scipy.stats import norm

import mixtura as mx
from mixtura.analysis.naming import edit_sentence
from mixtura.tables.apa import lay_out_table

SUBJECT_COUNT = 80
NAMES = ["Stable", "Rising"]
GROWTH = {"formula": "score ~ week", "subject": "id", "k": 2}


@pytest.fixture(scope="module")
def visits():
    rng = np.random.default_rng(0)
    is_rising = np.arange(SUBJECT_COUNT) < 30
    subjects = pd.DataFrame(
        {
            "id": [f"P{index}" for index in range(SUBJECT_COUNT)],
            "income": rng.normal(50_000 + 8_000 * is_rising, 9_000),
            "arm": rng.choice(["cluster 2", "row"], SUBJECT_COUNT, p=[0.7, 0.3]),
        }
    )
    subjects.loc[0, "income"] = np.nan
    table = subjects.merge(pd.DataFrame({"week": range(4)}), how="cross")
    return table.assign(score=rng.normal(2 * is_rising.repeat(4) * table["week"]))


@pytest.fixture(scope="module")
def saved(visits, tmp_path_factory):
    directory = tmp_path_factory.mktemp("growth")
    return mx.cluster(visits, **GROWTH, covariates=["income", "arm"], names=NAMES, out=directory), directory


def get_table(analysis, name):
    return next(table for table in analysis.result.build_tables() if table.name == name)


def test_growth_result_counts_subjects(saved):
    analysis, directory = saved
    assert analysis.verdict[0].startswith(f"The {SUBJECT_COUNT} subjects")
    assert analysis.to_dict()["assessment"]["verdict"] == analysis.verdict
    text = "\n".join(paragraph.text for paragraph in docx.Document(directory / "report.docx").paragraphs)
    assert re.findall(r"\S+ (?:rows?|point)\b", text, re.IGNORECASE) == ["320 rows"]
    assert all(part in text for part in ("Subjects that lack a covariate (1)", "Covariates: income, arm"))
    assert "model growth" not in text.lower()
    assert "20 subjects" in mx.estimate_power(analysis, 20, n_replicates=2).attrs["verdict"][0]


def test_renaming_skips_quoted_text_and_row_numbers(saved):
    analysis, _ = saved
    assert "“arm[cluster 2]”" in get_table(analysis, "covariates").caption
    sentence = "Cluster 2 (counted from 1) has 3 rows, such as row 7, in 'a row of cluster 1'."
    expected = "Cluster “Rising” has 3 subjects, such as row 7, in 'a row of cluster 1'."
    assert edit_sentence(analysis.result, sentence) == expected


def test_odds_ratios_have_even_decimals_that_resolve_the_effect(saved):
    rows = [section.rows for section in lay_out_table(get_table(saved[0], "covariates")).sections]
    _, income, arm = (
        " ".join(cell for part in parts for cell in part[2:]) for parts in zip(*rows, strict=True)
    )
    assert len(re.findall(r"\d\.\d{3}\b", arm)) == 5
    assert len(set(re.findall(r"1\.000\d+", income))) == 3


def test_coefficients_have_wald_tests_and_intervals(saved):
    table = saved[0].tables["parameters"].set_index("parameter")
    slopes = table.loc["week"]
    z = slopes["estimate"] / slopes["standard_error"]
    np.testing.assert_allclose(slopes["p_value"], 2 * norm.sf(z.abs()), rtol=1e-9)
    np.testing.assert_allclose(slopes["upper"], norm.ppf(0.975, slopes["estimate"], slopes["standard_error"]))
    assert table.loc[["weight", "residual sd"], ["p_value", "lower"]].isna().all(axis=None)


def test_coefficients_name_the_modelled_and_the_reference_category(visits):
    table = visits.drop(columns="id").assign(status=np.where(visits["score"] > 2, "well", "ill"))
    analysis = mx.cluster(table, formula="status ~ week + arm", family="binomial", k=1)
    caption = get_table(analysis, "parameters").caption
    assert "log odds of “status[well]”. Categories are compared with “arm[cluster 2]”." in caption
    assert analysis.tables["parameters"].set_index("parameter").loc["week", "estimate"] > 0


def test_each_figure_has_pdf_in_manifest(saved):
    directory = saved[1]
    figures = list(directory.glob("figures/*.svg"))
    assert figures
    assert all(path.with_suffix(".pdf").read_bytes().startswith(b"%PDF") for path in figures)
    assert "figures/covariate_1.pdf" in (directory / ".mixtura-files.json").read_text()


@pytest.mark.parametrize("option", [{"covariates": ["age"]}, {"outcomes": ["age"]}, {"weights": "age"}])
def test_column_that_varies_within_subject_is_refused(visits, option):
    with pytest.raises(mx.InputError, match="'age' varies within the subject of row"):
        mx.cluster(visits.assign(age=40 + visits["week"]), **GROWTH, **option)


def test_misplaced_columns_are_named(visits):
    subjects = visits.drop_duplicates("id")
    with pytest.raises(mx.InputError, match="'id' is an identifier"):
        mx.cluster(subjects, covariates=["id"])
    with pytest.raises(mx.InputError, match="random effects as options"):
        mx.cluster(visits, formula="score ~ week + (1 | id)")
    options = {"k": 2, "model": "E", "assess": False}
    analysis = mx.cluster(subjects, columns=["score", "income"], covariates=["income"], **options)
    assert "A covariate or an outcome is not clustered: 'income'." in analysis.notes
