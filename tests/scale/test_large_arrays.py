import tracemalloc

import numpy as np
import pytest

import mixtura as mx
from mixtura.kernels.engine import em
from mixtura.runtime.blocks import ArrayRows
from mixtura.search import convergence, full_data, model_search


def test_float32_memmap_allocates_under_half_its_size(tmp_path):
    X = np.lib.format.open_memmap(tmp_path / "rows.npy", "w+", np.float32, (3_000_000, 10))
    np.random.default_rng(0).standard_normal(dtype=np.float32, out=X)
    X[::3] += 4
    for estimator in (mx.GaussianMixture(2, "VVV", init="kmeans", n_jobs=2), mx.KMeans(2, n_jobs=2)):
        estimator.set_params(random_state=0).fit(X[:30_000]).predict(X[:10])  # loads the kernels
        tracemalloc.start()
        sizes = np.bincount(estimator.fit(X).predict(X))
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert sizes.tolist() == [2_000_000, 1_000_000]
        assert peak < X.nbytes / 2
    del X
    (tmp_path / "rows.npy").unlink()


@pytest.fixture(scope="module")
def rows():
    """Three overlapping groups, and a fourth of one row in two thousand."""
    X, _ = mx.simulate(3, 3, average_overlap=0.05, random_state=3).sample(100_000, random_state=4)
    X[:50] = X.mean(0) + X.std(0) * np.random.default_rng(5).normal(7, 0.3, (50, 3))
    return X


def search(rows, **options):
    return mx.GaussianMixture(range(1, 6), ("EII", "EEE", "VVV"), random_state=0, **options).fit(rows)


def test_search_keeps_small_cluster_in_few_iterations(rows, monkeypatch):
    plain = ArrayRows.map
    lengths = []
    monkeypatch.setattr(ArrayRows, "map", lambda self, work: lengths.append(self.n_rows) or plain(self, work))
    fit = search(rows)
    assert (fit.model_, fit.n_components_, fit.converged_) == ("VVV", 4, True)
    assert np.flatnonzero(fit.labels_ == 3).tolist() == list(range(50))
    assert fit.searched_rows_ < len(rows) / 4
    assert lengths.count(len(rows)) < 60
    assert fit.log_likelihood_ == pytest.approx(fit.score_samples(rows).sum(), rel=1e-12)


@pytest.mark.parametrize("criterion", ["bic", "icl"])
def test_pruning_candidates_preserves_selected_model(rows, monkeypatch, criterion):
    fit = search(rows, criterion=criterion, max_iter=60)
    monkeypatch.setattr(full_data, "_CONVERGENCE_LOSS", 1e9)
    monkeypatch.setattr(convergence, "_FULL_DATA_HORIZON", 1e9)
    thorough = search(rows, criterion=criterion, max_iter=60)
    assert (fit.model_, fit.n_components_) == (thorough.model_, thorough.n_components_)
    assert fit.bic_ == pytest.approx(thorough.bic_, abs=0.01)
    assert (fit.selection_["status"] == "ok").sum() < (thorough.selection_["status"] == "ok").sum()


def test_search_restarts_when_screened_solution_collapses(rows, monkeypatch):
    def collapse(trials, *_):
        for runs in trials:
            runs.states[:, em.STATUS] = em.NO_SPREAD

    expected = mx.GaussianMixture(4, "VVV", random_state=0).fit(rows)
    monkeypatch.setattr(model_search, "advance_all", collapse)
    assert mx.GaussianMixture(4, "VVV", random_state=0).fit(rows).bic_ == pytest.approx(
        expected.bic_, abs=0.01
    )
