"""Tables whose rows are not one observation each: counts, weights, repeated measures and similarities."""

import numpy as np
import pandas as pd
import pytest

import mixtura as mx

N = 300


def cluster(table, **options):
    return mx.cluster(table, **{"k": 2, "assess": False} | options)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def answers(rng):
    probabilities = np.repeat([0.15, 0.85], N // 2)[:, None]
    return pd.DataFrame((rng.random((N, 5)) < probabilities).astype(int)).add_prefix("q")


@pytest.fixture
def variables(rng):
    return pd.DataFrame(rng.normal(size=(N, 3)).repeat(4, axis=1) + rng.normal(0, 0.7, (N, 12))).add_prefix(
        "v"
    )


@pytest.mark.parametrize("name", ["freq", "Count", "N", "n_cases", "Anzahl", "weight"])
def test_pattern_counts_equal_expanded_rows(answers, name):
    patterns = answers.value_counts().rename(name).reset_index()
    np.testing.assert_array_equal(cluster(patterns).result.sizes, cluster(answers).result.sizes)
    assert cluster(patterns, ignore=name).result.inputs.weights is None
    assert name in cluster(patterns, measurements=name).result.inputs.schema.names


def test_unnamed_pattern_counts_raise_input_error(answers):
    with pytest.raises(mx.InputError, match=r"--weights.*--measurements"):
        cluster(answers.value_counts().rename("z").reset_index())


@pytest.mark.parametrize(
    ("name", "scale"), [("weight", 1), ("WT", 1), ("pspwght", 1), ("sampling_weight", 900)]
)
def test_sampling_weights_are_detected(answers, rng, name, scale):
    weights = scale * rng.gamma(4, 0.25, N)
    inputs = cluster(answers.assign(**{name: weights})).result.inputs
    assert inputs.schema.names == tuple(answers)
    np.testing.assert_array_equal(inputs.weights, weights)


@pytest.mark.parametrize("name", ["weight", "wt", "frequency", "count"])
def test_variable_named_like_weights_is_clustered(answers, rng, name):
    inputs = cluster(answers.assign(**{name: rng.normal(70, 12, N).round()})).result.inputs
    assert (inputs.schema.measurements, inputs.weights) == ((name,), None)


@pytest.mark.parametrize("name", ["ID", "subject", "patient_id"])
def test_repeated_measures_need_an_option(rng, name):
    subjects = np.arange(40).repeat(3)
    data = pd.DataFrame({name: subjects, "y": 10 * (subjects < 25) + rng.normal(size=120)})
    with pytest.raises(mx.InputError, match=r"40 subjects in 120 rows.*--subject.*--ignore"):
        cluster(data)
    assert cluster(data, subject=name).labels.tolist() == [0] * 25 + [1] * 15
    assert cluster(data, ignore=name).result.sizes.tolist() == [75, 45]
    assert cluster(data.rename(columns={name: "school_id"})).result.sizes.tolist() == [75, 45]


def test_empty_row_has_no_cluster(answers):
    data = answers.astype(float)
    data.iloc[[3, 200]] = np.nan
    result = cluster(data)
    assert np.flatnonzero(result.labels < 0).tolist() == [3, 200]
    np.testing.assert_array_equal(result.labels[result.labels >= 0], cluster(data.dropna()).labels)
    np.testing.assert_array_equal(result.predict(data), result.labels)
    assert np.isnan(result.probabilities[3]).all()


def test_predict_rejects_suspected_missing_code(variables):
    result = cluster(variables[["v0", "v4"]], model="EII")
    variables.loc[5, "v0"] = -99
    with pytest.raises(mx.InputError, match="--missing=-99"):
        result.predict(variables)
    assert len(result.predict(variables, missing=-99)) == N


@pytest.mark.parametrize(
    "compute_matrix",
    [
        pd.DataFrame.corr,
        pd.DataFrame.cov,
        lambda data: (100 * data.corr()).round(),
        lambda data: data.corr().where(np.tri(12, dtype=bool)),
    ],
)
def test_similarity_matrix_is_clustered_as_objects(variables, tmp_path, compute_matrix):
    compute_matrix(variables).to_csv(tmp_path / "matrix.csv")
    result = cluster(tmp_path / "matrix.csv", k=None)
    assert pd.factorize(result.labels)[0].tolist() == [0] * 4 + [1] * 4 + [2] * 4
    assert "read as similarities" in " ".join(result.notes)


def test_variables_use_pairwise_correlations(variables, rng, cli, tmp_path):
    variables = variables.mask(rng.random(variables.shape) < 0.3)
    assert (
        pd.factorize(cluster(variables, variables=True, k=None).labels)[0].tolist()
        == [0] * 4 + [1] * 4 + [2] * 4
    )
    variables.to_csv(tmp_path / "data.csv", index=False)
    result = cli("distances", tmp_path / "data.csv", "--variables", "--metric", "correlation", "--json").json
    pair = variables[["v0", "v1"]].dropna()
    assert result["distances"][0][1] == pytest.approx(1 - np.corrcoef(pair.T)[0, 1])
