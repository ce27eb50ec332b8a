"""The observed information by differences of a model's own log-likelihood."""

import numpy as np

from mixtura.inference.information import compute_information


def check_information(fit, X, n_directions=4):
    """Compare the scores and the information with differences along random directions, at a converged `fit`."""
    model = fit.density_
    rows = model.as_rows(X)
    information = compute_information(model, rows)
    parameters = information.parameters
    assert parameters.size == fit.n_parameters_ - (model.noise.n_parameters - 1 if model.noise else 0)
    # Coordinates that left the constraints of the model would have a gradient.
    assert np.abs(information.gradient / np.sqrt(information.complete_diagonal)).max() < 0.02
    scores = information.compute_scores(rows)
    center = model.score_samples(rows)
    jacobian = parameters.compute_table_jacobian()
    step = 1e-4
    for direction in np.random.default_rng(0).standard_normal((n_directions, parameters.size)):
        above, below = (parameters.build_model(s * direction).score_samples(rows) for s in (step, -step))
        np.testing.assert_allclose(scores @ direction, (above - below) / (2 * step), rtol=1e-3, atol=1e-3)
        curvature = (2 * center - above - below).sum() / step**2
        np.testing.assert_allclose(direction @ information.matrix @ direction, curvature, rtol=1e-4)
        above, below = (parameters.build_model(s * direction).flatten_parameters() for s in (step, -step))
        np.testing.assert_allclose(jacobian @ direction, (above - below) / (2 * step), rtol=1e-3, atol=1e-4)
    return information
