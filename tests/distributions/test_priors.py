import numpy as np
import pytest
from scipy.stats import dirichlet

from mixtura.distributions.priors import DirichletPrior


@pytest.mark.parametrize("strength", [3, 80])
def test_the_strength_follows_its_exact_posterior(strength):
    rng, centers = np.random.default_rng(0), [np.array([0.3, 0.7]), np.array([0.2, 0.3, 0.5])]
    shares = [rng.dirichlet(strength * center, 4).T for center in centers]
    prior = DirichletPrior(np.concatenate(centers), 2, 0.5)
    scores = [
        sum(
            dirichlet.logpdf(share, each * center).sum()
            for share, center in zip(shares, centers, strict=True)
        )
        for each in prior.strengths
    ]
    expected = np.average(prior.strengths, weights=np.exp(scores - np.max(scores)))
    draws = [prior.draw_counts(np.log(np.vstack(shares)), rng) for _ in range(2000)]
    assert np.mean(draws, axis=(0, 2)) == pytest.approx(expected * prior.centers, rel=0.05)
