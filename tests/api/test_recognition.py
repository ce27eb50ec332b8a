"""Counts, bounds, skew and ordered answers: their recognition, their options, and the saved model."""

import numpy as np
import pandas as pd
import pytest

import mixtura as mx
from mixtura.analysis.options import ColumnOptions, FileOptions, Options
from mixtura.analysis.prediction import Predictor
from mixtura.analysis.preparation import prepare_inputs
from mixtura.api.reading import open_table
from mixtura.io import streaming
from mixtura.schema.supports import Support, SupportType

ROW_COUNT = 400
TRUTH = np.arange(ROW_COUNT) % 2
SCALE = ["Strongly disagree", "Disagree", "Neutral", "Agree", "Strongly agree"]
COUNTS = Support(SupportType.COUNTS)


def draw_normal(rng, shift, column_count=1):
    return rng.normal(shift * TRUTH[:, None], size=(ROW_COUNT, column_count))


def make_table(name):
    rng = np.random.default_rng(1)
    match name:
        case "ceiling":
            values = np.c_[draw_normal(rng, 4, 2), draw_normal(rng, 0).clip(max=0.5)]
        case "zeros":
            amounts = rng.lognormal(size=ROW_COUNT) * (rng.random(ROW_COUNT) > 0.4)
            values = np.c_[draw_normal(rng, 4, 2), amounts]
        case "floor":
            values = draw_normal(rng, 3, 3).clip(0).round(2)
        case "spending":
            values = rng.lognormal(3, 0.6, (ROW_COUNT, 3)).round(1) * (rng.random((ROW_COUNT, 3)) > 0.3)
        case "counts":
            values = rng.poisson(0.5 + 7 * TRUTH[:, None], (ROW_COUNT, 3))
        case "amounts":
            values = np.exp(1.6 + 0.7 * draw_normal(rng, 4.5, 3)).round()
        case "answers":
            values = np.array(SCALE)[(draw_normal(rng, 2.5, 3) + 0.8).round().clip(0, 4).astype(int)]
    return pd.DataFrame(values, columns=list("abc"))


def prepare(frame, **options):
    inputs, resolved = prepare_inputs(open_table(frame, FileOptions()), Options(**options), ColumnOptions())
    return inputs.schema, resolved.method


@pytest.mark.parametrize(
    ("name", "cluster_count", "note"),
    [
        ("ceiling", 2, "a ceiling at 0.5: 'c'"),
        ("zeros", 2, "a floor at 0: 'c'"),
        ("floor", 2, "a floor at 0: 'a', 'b', 'c'"),
        ("spending", 1, "a floor at 0: 'a', 'b', 'c'"),
        ("counts", 2, "Treated as counts: 'a', 'b', 'c'"),
        ("amounts", 2, "Strongly skewed"),
        ("answers", 2, "Ordered answers"),
    ],
)
def test_default_finds_the_groups_and_names_the_type(name, cluster_count, note):
    result = mx.cluster(make_table(name), k="1-4", truth=TRUTH, assess=False)
    assert result.n_clusters == cluster_count
    assert any(note in text for text in result.notes)
    if cluster_count > 1:
        assert result.to_dict()["agreement"]["adjusted_rand"] > 0.85


def test_integer_measurements_and_few_ties_stay_gaussian():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "age": rng.integers(0, 90, ROW_COUNT),
            "grams": rng.normal(4000, 500, ROW_COUNT).round(),
            "rating": rng.geometric(0.5, ROW_COUNT).clip(max=10),
            "pain": rng.integers(-3, 14, ROW_COUNT).clip(0, 10),
            "grey": np.r_[255, (255 * rng.beta(0.7, 5, ROW_COUNT - 1)).round()],
            "clipped": rng.normal(size=ROW_COUNT).clip(-1.6),
        }
    )
    schema, method = prepare(frame)
    assert method == "gaussian"
    assert not any(column.support for column in schema.columns)


def test_wide_table_keeps_its_correlations():
    pixels = np.random.default_rng(0).normal(size=(200, 40)).clip(0, 1)
    assert prepare(pixels)[1] == "gaussian"


def test_frequency_weights_count_as_rows():
    values = np.arange(13)
    frame = pd.DataFrame({"visits": values, "people": 4096 // 2**values})
    assert prepare(frame, weights="people")[0].columns[0].support == COUNTS


@pytest.mark.parametrize("options", [{"method": "gaussian"}, {"model": "EII"}, {"measurements": "c"}])
def test_named_method_model_or_kind_disables_recognition(options):
    result = mx.cluster(make_table("ceiling"), k=2, assess=False, **options)
    assert isinstance(result.model, mx.GaussianMixture)


def test_text_scale_is_sorted_and_ordinal_only_on_request():
    frame = make_table("answers")
    schema, method = prepare(frame)
    assert (method, schema.levels[0]) == ("latent", tuple(SCALE))
    result = mx.cluster(frame, k=2, ordinal="a:c", assess=False)
    assert result.to_dict()["n_parameters"] == 3 * 4 + 3 + 1
    assert list(result.model.levels_[0]) == SCALE


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"counts": "a"}, r"Column 'a' has 0\.\d+ in row 1, but it is fitted as counts"),
        ({"censored": "a"}, "Column 'a' has no floor or ceiling"),
        ({"ordinal": "colour"}, "order of the answers .* in column 'colour' is unknown"),
        ({"counts": "c", "censored": "c"}, "both --counts and --censored"),
        ({"counts": "c", "measurements": "c"}, "both --measurements and --counts"),
        ({"counts": "c", "method": "gaussian"}, "--counts does not apply to the method gaussian"),
    ],
)
def test_invalid_declaration_is_refused(options, message):
    frame = make_table("ceiling").assign(colour=np.resize(["red", "green", "blue"], ROW_COUNT))
    with pytest.raises(mx.InputError, match=message):
        mx.cluster(frame, k=2, **options)


def test_saved_model_predicts_and_checks_the_support(tmp_path):
    frame = make_table("ceiling").assign(visits=make_table("counts").a, answer=make_table("answers").a)
    result = mx.cluster(frame, k=2, ordinal="answer", out=tmp_path)
    model = mx.load(tmp_path / "model.json")
    assert type(model) is mx.FiniteMixture
    np.testing.assert_array_equal(model.predict(frame), result.labels)
    predictor = Predictor.load(tmp_path / "model.json")
    _, data = predictor.prepare(open_table(frame, FileOptions()))
    np.testing.assert_array_equal(predictor.assigner.assign(data)[0], result.labels)
    report = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert all(author in report for author in ("Tobin", "Cameron", "McCullagh"))
    frame.loc[4, "c"] = 0.6
    with pytest.raises(
        mx.InputError, match=r"'c' has 0\.6 in row 5, but it is fitted with a ceiling at 0\.5"
    ):
        predictor.prepare(open_table(frame, FileOptions()))


def test_streamed_file_gives_the_loaded_result(tmp_path, monkeypatch):
    frame = make_table("zeros").assign(visits=make_table("counts").a, answer=make_table("answers").a)
    frame.to_parquet(path := tmp_path / "data.parquet")
    expected = mx.cluster(path, k=2, ordinal="answer", assess=False)
    monkeypatch.setattr(streaming, "LOADED_CELLS", 0)
    result = mx.cluster(path, k=2, ordinal="answer", assess=False)
    assert result.notes == expected.notes
    assert result.to_dict()["bic"] == pytest.approx(expected.to_dict()["bic"])


def test_row_of_weight_zero_beyond_the_ceiling_gets_a_label():
    frame = make_table("ceiling")
    frame.loc[0, "c"] = 3
    result = mx.cluster(frame, k=2, weights=np.arange(ROW_COUNT).clip(max=1), assess=False)
    assert result.labels[0] == result.labels[2]
