"""Whether a constrained covariance model is the reason that the posterior leaves its clusters."""

import numpy as np

from mixtura.assessment.gaussian_view import GaussianView
from mixtura.assessment.refits import Refitter, compute_log_likelihood
from mixtura.tables.formats import format_quantity

_MIN_DIFFERENCE = 10  # of BIC: very strong evidence (Kass and Raftery 1995)
_MAX_ITERATIONS = 30


def describe_misfit(view: GaussianView, refitter: Refitter) -> str | None:
    """A sentence if full covariances give a much lower BIC and deviance than the model of `refitter`.

    The deviance is required too, or a model would fit badly merely for having too many components.
    """
    sample = view.sample
    # One column has no covariances, and under a prior the count of parameters is too high.
    if view.values.shape[1] == 1 or refitter.layout.has_prior:
        return None

    def compute_scores(candidate: Refitter) -> tuple[float, float]:
        """BIC and -2 ln L, fitted from the sample's labels."""
        tiles = candidate.make_tiles(sample.values)
        if not (run := candidate.fit_labels(tiles, sample.labels % candidate.n_components, _MAX_ITERATIONS)):
            return np.nan, np.nan
        deviance = -2 * compute_log_likelihood(tiles, run)
        return deviance + candidate.layout.n_parameters * np.log(tiles.n_rows), deviance

    scores = compute_scores(refitter)
    # Several full covariances collapse on columns with few values, where one does not.
    for name, count in (("EEE", refitter.n_components), ("VVV", refitter.n_components), ("VVV", 1)):
        differences = np.subtract(scores, compute_scores(view.make_refitter(name, count)))
        if (differences > _MIN_DIFFERENCE).all():
            return (
                f"Model {refitter.name} fits these rows badly: {name} with {format_quantity(count, 'component')} has a "
                f"BIC lower by {differences[0]:,.0f}. The clusters partly make up for that, so many rows are in doubt."
            )
    return None
