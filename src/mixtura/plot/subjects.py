"""What the plots of clusters share: their rows from any fit, the columns meant, and the names of both."""

import textwrap
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
lazy import narwhals as nw
lazy from sklearn.base import BaseEstimator
lazy from sklearn.utils.validation import check_is_fitted

from mixtura.analysis.profiles import Profiles
from mixtura.analysis.sample import PlotSample, sample_row_indices
from mixtura.errors import InputError
from mixtura.mixture.discriminant.classifier import DiscriminantModel
from mixtura.mixture.fitted import FittedMixture
from mixtura.mixture.gaussian_mixture import Mixture
from mixtura.mixture.noise import NOISE_LABEL
from mixtura.plot import style
from mixtura.runtime.arrays import Floats, Integers, as_list
from mixtura.schema.names import match_name, match_required_names
from mixtura.tables.formats import (
    truncate_text,
)
from mixtura.tables.table import ClusterNumber
lazy from mixtura.estimators.discriminant import DiscriminantAnalysis
lazy from mixtura.estimators.finite_mixture import FiniteMixture
lazy from mixtura.estimators.kmeans import KMeans
lazy from mixtura.estimators.validation import feature_names

Columns = Sequence[str | int] | str | int | None

_MAX_LEGEND_ENTRIES = 24
_N_DRAWN_ROWS = 1000
_NOISE_STYLE: dict[str, Any] = {
    "color": style.MUTED_COLOR,
    "marker": "x",
    "markeredgewidth": 0.6,
    "linestyle": "none",
}


def get_mixture(fit: Any) -> FittedMixture | None:
    """The model of a `Mixture`, or of a fitted mixture or discriminant estimator. None for anything else."""
    if isinstance(fit, Mixture):
        return fit.fitted
    if isinstance(fit, BaseEstimator):
        check_is_fitted(fit)
    return fit.density_ if isinstance(fit, FiniteMixture | DiscriminantAnalysis) else None


def as_sample(fit: Any, X: Any = None) -> PlotSample:
    """Some rows of `X` with their clusters under `fit`: a fitted estimator, a `Mixture`, or a label for each row.

    Without `X`, a mixture draws its own rows.
    """
    if isinstance(fit, PlotSample):
        return fit
    model = get_mixture(fit)
    fitted_names = feature_names(fit)
    if is_drawn := X is None:
        if model is None or isinstance(model, DiscriminantModel):
            raise InputError("This plot needs the rows that were clustered: pass them as X.")
        X = pd.DataFrame(model.sample(_N_DRAWN_ROWS, random_state=0)[0], columns=fitted_names)
    n_rows = len(X)
    rows = sample_row_indices(n_rows)
    data = _take_rows(X, rows, fitted_names)
    if model is not None:
        table = data
        if isinstance(fit, FiniteMixture) and fitted_names:
            data = data[match_required_names(fitted_names, list(data.columns))]
        if model.logit and is_drawn:  # drawn rows have no covariates
            probabilities = model.predict_proba(data)
        else:
            probabilities = fit.predict_proba(
                (table if model.logit else data) if fitted_names else data.to_numpy()
            )
        labels = probabilities.argmax(1)
        labels[labels == model.n_clusters] = NOISE_LABEL
        if isinstance(model, DiscriminantModel):
            profiles = Profiles.from_rows(data, labels, model.n_clusters, None)
        else:
            profiles = Profiles.from_model(model, data.columns)
        return PlotSample.from_rows(data, labels, None, probabilities, profiles, get_cluster_names(model))
    if isinstance(fit, KMeans):
        labels, names = fit.predict(data if fitted_names else data.to_numpy()), range(fit.n_clusters_)
    else:
        all_labels = np.asarray(fit.labels_ if isinstance(fit, BaseEstimator) else fit)
        if all_labels.shape != (n_rows,):
            raise InputError(
                f"There must be a label for each of the {n_rows:,} rows of X, not shape {all_labels.shape}."
            )
        labels, names = pd.factorize(all_labels, sort=True)
        labels = labels[rows]
    data = data.astype({name: "category" for name in data if data[name].dtype.kind not in "iuf"})
    profiles = Profiles.from_rows(data, labels, len(names), None)
    return PlotSample.from_rows(data, labels, None, None, profiles, tuple(map(str, names)))


def _take_rows(X: Any, rows: Integers, fitted_names: list[str] | None) -> pd.DataFrame:
    """The `rows` of any table, with strings as column names."""
    if isinstance(frame := nw.from_native(X, eager_only=True, pass_through=True), nw.DataFrame):
        return frame[rows.tolist(), :].to_pandas().rename(columns=str)
    data = pd.DataFrame(np.asarray(X)[rows])
    return data.set_axis(fitted_names or [f"column {j}" for j in range(data.shape[1])], axis=1)


def get_cluster_names(model: FittedMixture) -> tuple[str, ...]:
    return tuple(map(str, model.classes if isinstance(model, DiscriminantModel) else range(model.n_clusters)))


def as_profiles(fit: Any, X: Any = None) -> tuple[Profiles, tuple[str, ...]]:
    """The clusters' profiles and names, for which a mixture needs no rows."""
    model = None if X is not None or isinstance(fit, PlotSample) else get_mixture(fit)
    if model is None or isinstance(model, DiscriminantModel):
        sample = as_sample(fit, X)
        return sample.profiles, sample.names
    return Profiles.from_model(model), get_cluster_names(model)


def get_column_indices(profiles: Profiles, columns: Columns, count: int) -> list[int]:
    """The indices of `columns`, given by name or index. By default the `count` that separate the clusters best."""
    names = profiles.columns
    if not names:
        raise InputError("This plot needs measurements, and the fit has only items. Use `item_profiles`.")
    if columns is None:
        return profiles.select_discriminating_columns(count).tolist()
    indices = []
    for column in as_list(columns):
        if not isinstance(column, str) and not -len(names) <= column < len(names):
            raise InputError(f"There is no column {column}: the fit has {len(names)}, counted from 0.")
        indices.append(names.index(match_name(column, names)) if isinstance(column, str) else int(column))
    return indices


def format_label(name: object, width: int = 40, lines: int = 1) -> str:
    """A user's name for something on so many `lines`. A longer one loses its middle, since names differ at the ends."""
    text = truncate_text(" ".join(str(name).split()), width * lines - 3 * (lines - 1))
    return style.escape_text("\n".join(textwrap.wrap(text, width)))


def draw_noise(ax: Axes, points: Floats, marker_size: float) -> None:
    """The `points` (m×2) that belong to no cluster, behind all others."""
    if len(points):
        step = 1 + len(points) // _N_DRAWN_ROWS
        ax.plot(*points[::step].T, markersize=marker_size, zorder=1.5, **_NOISE_STYLE)


def add_cluster_legend(owner: Axes | Figure, names: Sequence[str], *, with_noise: bool = False) -> None:
    """A legend to the right, unless it would have one entry."""
    shown = [truncate_text(name, 24) for name in names[:_MAX_LEGEND_ENTRIES]]
    handles = [
        Line2D([], [], color=style.color(k), marker=style.get_marker(k), linestyle="none")
        for k in range(len(shown))
    ]
    title = "Cluster" if isinstance(names[0], ClusterNumber) else ""
    if len(shown) < len(names):
        title = f"First {len(shown)} of {len(names)}"
    location: dict[str, Any] = {"loc": "upper left", "bbox_to_anchor": (1, 1)}
    if isinstance(owner, Figure):
        location = {"loc": "outside right upper"}
    if with_noise:
        handles.append(Line2D([], [], **_NOISE_STYLE))
        shown.append("noise")
    if len(shown) > 1:
        style.add_legend(
            owner, handles, shown, title, ncols=1 + (len(shown) > 12), handletextpad=0.2, **location
        )
