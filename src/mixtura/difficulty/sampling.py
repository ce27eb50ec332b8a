"""Random rows from a Gaussian mixture, and the ways to make them harder to cluster."""

import numpy as np
from numpy.typing import ArrayLike
lazy from scipy.special import chdtri

from mixtura.difficulty.checks import as_bounds, as_share
from mixtura.difficulty.parameters import GaussianParameters
from mixtura.difficulty.shapes import add_skew, add_tails, as_degrees_of_freedom, as_skew
from mixtura.errors import InputError
from mixtura.runtime.arrays import Floats, Integers, as_count, as_floats
from mixtura.runtime.blocks import get_block_length

OUTLIER = -1
MAX_CELLS = 2**31
_OUTLIER_MARGIN = 1.25  # the default box reaches this many radii from each mean, so it is never inside them
_MAX_DRAWS_PER_OUTLIER = 1000


def draw(mixture: GaussianParameters, counts: Integers, rng: np.random.Generator) -> Floats:
    """`counts[k]` rows of each component k, in the order of the components."""
    normal = rng.standard_normal((counts.sum(), mixture.n_features))
    rows = np.empty_like(normal)
    start = 0
    for count, factor in zip(counts.tolist(), mixture.cholesky, strict=True):
        np.dot(normal[start : start + count], factor.T, out=rows[start : start + count])
        start += count
    rows += mixture.means.repeat(counts, axis=0)
    return rows


def sample(
    mixture: GaussianParameters,
    n: int,
    rng: np.random.Generator,
    *,
    n_noise: int,
    n_outliers: int,
    outlier_alpha: float,
    bounds: ArrayLike | None,
    box_cox: ArrayLike | None,
    df: float | None,
    skew: float,
    missing_rate: float,
) -> tuple[Floats, Integers]:
    """See `Mixture.sample`."""
    n = as_count(n, "n")
    n_noise = as_count(n_noise, "n_noise", minimum=0)
    n_outliers = as_count(n_outliers, "n_outliers", 0)
    alpha = as_share(outlier_alpha, "outlier_alpha")
    df = as_degrees_of_freedom(df)
    skew = as_skew(skew)
    missing_rate = as_share(missing_rate, "missing_rate", closed=True)
    n_rows = n + n_outliers
    n_columns = mixture.n_features + n_noise
    check_sample_size(n_rows, n_columns)
    interval = None if bounds is None else as_bounds(bounds)
    powers = None if box_cox is None else _as_powers(box_cox, n_columns)

    X, labels = draw_shuffled(mixture, n, rng)
    add_skew(X, labels, mixture, skew)
    add_tails(X, labels, mixture, df, rng)
    if n_outliers:
        indices = np.sort(rng.choice(n_rows, n_outliers, replace=False)) - np.arange(n_outliers)
        X = np.insert(X, indices, _draw_outliers(mixture, n_outliers, alpha, interval, rng), axis=0)
        labels = np.insert(labels, indices, OUTLIER)
    if n_noise:
        low, high = interval or (X.min(), X.max())
        X = np.hstack([X, rng.uniform(low, high, (n_rows, n_noise))])
    if powers is not None:
        for column, power in enumerate(powers):
            X[:, column] = _invert_box_cox(X[:, column], power, column)
    if missing_rate:
        X[rng.random(X.shape) < missing_rate] = np.nan
    return X, labels


def check_sample_size(n_rows: int, n_columns: int) -> None:
    if n_rows * n_columns > MAX_CELLS:
        raise InputError(
            f"A sample of {n_rows:,} rows and {n_columns:,} columns exceeds the limit of {MAX_CELLS:,} "
            "values. Draw it in parts."
        )


def draw_shuffled(mixture: GaussianParameters, n: int, rng: np.random.Generator) -> tuple[Floats, Integers]:
    """Rows in random order. They are made a block at a time, so the shuffle stays in the cache."""
    n_components = mixture.n_components
    X = np.empty((n, mixture.n_features))
    labels = np.empty(n, dtype=np.int64)
    length = max(get_block_length(mixture.n_features), 16 * n_components)
    for start in range(0, n, length):
        size = min(length, n - start)
        reserved = int(start == 0 and n >= n_components)
        counts = reserved + rng.multinomial(size - reserved * n_components, mixture.weights)
        order = rng.permutation(size)
        X[start : start + size] = draw(mixture, counts, rng).take(order, axis=0)
        labels[start : start + size] = np.arange(n_components).repeat(counts)[order]
    return X, labels


def _draw_outliers(
    mixture: GaussianParameters,
    count: int,
    alpha: float,
    interval: tuple[float, float] | None,
    rng: np.random.Generator,
) -> Floats:
    """Uniform points beyond every component's 1 - alpha ellipsoid, by rejection."""
    threshold = chdtri(mixture.n_features, alpha)
    radii = _OUTLIER_MARGIN * np.sqrt(threshold * mixture.covariances.diagonal(axis1=1, axis2=2))
    low, high = interval or ((mixture.means - radii).min(0), (mixture.means + radii).max(0))
    batch = min(get_block_length(max(mixture.means.shape)), 100 + 4 * count)
    kept: list[Floats] = []
    n_kept = 0
    while n_kept < count:
        if len(kept) * batch > _MAX_DRAWS_PER_OUTLIER * (n_kept + 20):
            raise InputError(
                f"Fewer than 1 in {_MAX_DRAWS_PER_OUTLIER} points within the bounds lie outside every component. "
                "Widen bounds, or raise outlier_alpha."
            )
        points = rng.uniform(low, high, (batch, mixture.n_features))
        kept.append(points[mixture.squared_distances(points).min(0) > threshold])
        n_kept += len(kept[-1])
    return np.concatenate(kept)[:count]


def _as_powers(box_cox: ArrayLike, n_columns: int) -> Floats:
    powers = as_floats(box_cox, "box_cox")
    if powers.shape not in ((), (1,), (n_columns,)) or not np.isfinite(powers).all():
        raise InputError(
            f"box_cox must be one finite power, or one for each of the {n_columns} columns, not {box_cox!r}."
        )
    return np.broadcast_to(powers, n_columns)


def _invert_box_cox(values: Floats, power: float, column: int) -> Floats:
    """(λx + 1)^(1/λ) - 1. For λ > 0 a negative base keeps its sign, so that the map stays increasing."""
    with np.errstate(all="ignore"):
        result = np.expm1(np.log1p(power * values) / power if power else values)
        if power > 0:
            negative = power * values < -1
            result[negative] = -((-1 - power * values[negative]) ** (1 / power)) - 1
    if not np.isfinite(result).all():
        raise InputError(
            f"box_cox={power:g} has no finite value at {values[~np.isfinite(result)][0]:.4g}, in column "
            f"{column} (counted from 0). Choose a power nearer to 1."
        )
    return result
