import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from samples import BLOB_LABELS, BLOBS
from scipy.special import logsumexp
from scipy.stats import multivariate_normal
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import mixtura as mx
from mixtura.metrics import adjusted_rand


@pytest.mark.filterwarnings("ignore::mixtura.errors.DataWarning")
@parametrize_with_checks([mx.GaussianMixture()])
def test_follows_scikit_learn(estimator, check):
    check(estimator)


@pytest.mark.parametrize("model", ["VII", "EVE", "VVV", "shrunken"])
def test_attributes_agree_with_each_other(iris, model):
    fit = mx.GaussianMixture(3, model, random_state=0).fit(iris)
    parts = zip(fit.weights_, fit.means_, fit.covariances_, strict=True)
    joint = np.array([np.log(weight) + multivariate_normal(*rest).logpdf(iris) for weight, *rest in parts]).T
    densities = logsumexp(joint, axis=1)
    probabilities = np.exp(joint - densities[:, None])
    np.testing.assert_allclose(fit.score_samples(iris), densities, atol=1e-11)
    np.testing.assert_allclose(fit.predict_proba(iris), probabilities, atol=1e-12)
    np.testing.assert_array_equal(fit.labels_, joint.argmax(1))
    np.testing.assert_array_equal(fit.labels_, fit.predict(iris))
    assert fit.log_likelihood_ == pytest.approx(densities.sum(), abs=1e-9)
    assert fit.bic_ == pytest.approx(-2 * densities.sum() + fit.n_parameters_ * np.log(150))
    assert fit.icl_ == pytest.approx(fit.bic_ - 2 * np.log(probabilities.max(1)).sum())
    assert (np.diff(np.bincount(fit.labels_)) <= 0).all()


@pytest.mark.parametrize("table", [pd.DataFrame, pl.DataFrame])
def test_takes_data_frames(table):
    frame = table({"x": BLOBS[:, 0], "y": BLOBS[:, 1]})
    fit = mx.GaussianMixture(random_state=np.random.default_rng(0)).fit(frame)
    assert fit.feature_names_in_.tolist() == ["x", "y"]
    assert adjusted_rand(BLOB_LABELS, pickle.loads(pickle.dumps(fit)).predict(frame)) == 1


def test_works_in_a_pipeline():
    labels = make_pipeline(StandardScaler(), mx.GaussianMixture(random_state=0)).fit_predict(BLOBS)
    assert adjusted_rand(BLOB_LABELS, labels) == 1


def test_samples_follow_the_fit():
    fit = mx.GaussianMixture(3, "VVV", random_state=0).fit(BLOBS)
    rows, labels = fit.sample(30_000)
    np.testing.assert_allclose([rows[labels == k].mean(0) for k in range(3)], fit.means_, atol=0.05)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n_components": 0}, "n_components"),
        ({"n_components": []}, "n_components"),
        ({"n_components": "many"}, "n_components"),
        ({"n_components": 10_000}, "limit of 500"),
        ({"model": "full"}, "EII, VII"),
        ({"model": "E"}, "2 columns"),
        ({"init": "random"}, "emEM"),
        ({"init": [0, 1]}, "each of 150 rows"),
        ({"init": BLOB_LABELS, "n_components": 2}, "3 distinct labels"),
        ({"criterion": "best"}, "bic, icl"),
        ({"tol": -1}, "tol"),
        ({"n_jobs": 0}, "n_jobs"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(mx.InputError, match=message):
        mx.GaussianMixture(**options).fit(BLOBS)
