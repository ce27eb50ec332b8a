import pytest
from sklearn.exceptions import NotFittedError

import mixtura as mx


def test_a_mixture_gives_its_figures_sizes_and_means():
    fit = mx.GaussianMixture(3, "VEV", random_state=0).fit(mx.datasets.iris().iloc[:, :4])
    text = " ".join(repr(fit.summary()).split())
    assert text.startswith("Gaussian mixture, model VEV (ellipsoidal, equal shape), with 3 components")
    for part in ("-186.07", " 38 ", "562.55", "size 55 50 45", "Sepal.Length", "5.006"):
        assert part in text
    assert "Covariance" not in text
    assert "covariance with 'Sepal.Length'" in fit.summary(parameters=True)


def test_the_other_estimators_say_what_they_are(iris, species):
    assert "ward linkage, euclidean metric" in mx.Hierarchical(3).fit(iris).summary()
    assert "78.85144" in mx.KMeans(3, random_state=0).fit(iris).summary()
    assert "versicolor" in mx.DiscriminantAnalysis("linear").fit(iris, species).summary(parameters=True)
    assert (
        "Probabilities of the answers"
        in mx.LatentClass(2, random_state=0).fit(mx.datasets.values()).summary()
    )
    with pytest.raises(NotFittedError):
        mx.KMeans().summary()
