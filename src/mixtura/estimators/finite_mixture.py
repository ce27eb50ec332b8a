"""`FiniteMixture`: the estimator of a mixture of any distributions."""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from operator import attrgetter
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import DensityMixin, clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from mixtura.assessment.bootstrap import N_SEQUENTIAL_BOOTSTRAP
from mixtura.assessment.methods import assess_mixture
from mixtura.assessment.ranges import compute_covariate_ranges
from mixtura.assessment.result import Assessment
from mixtura.assessment.standard_errors import DeferredStandardErrors
from mixtura.difficulty.overlap import Overlap
from mixtura.difficulty.sampling import check_sample_size
from mixtura.distributions.base import Distribution
from mixtura.errors import DataWarning, InputError
from mixtura.estimators.mixture_attributes import MixtureAttributes
from mixtura.estimators.mixture_inputs import MixtureInputs
from mixtura.inference.auxiliary import AuxiliaryData, AuxiliaryResults, relate_auxiliary_data
from mixtura.inference.outcomes import tabulate_outcomes
from mixtura.mixture.covariates import MembershipLogit
from mixtura.mixture.fitting import (
    MixtureFit,
    fit_mixture,
    list_discrete_columns,
    resolve_columns,
)
from mixtura.mixture.noise import NOISE_LABEL
from mixtura.runtime.arrays import Floats, Integers, as_count, as_weights
from mixtura.runtime.blocks import ArrayRows, Rows
from mixtura.runtime.seeds import Seed, make_rng
from mixtura.runtime.sources import as_rows
from mixtura.runtime.threads import limit_threads
from mixtura.schema.frames import split_columns
from mixtura.schema.schema import Kind
from mixtura.schema.weighting import Weighting, resolve_weights
from mixtura.search.settings import MAX_ITER, TOLERANCE
lazy from mixtura.assessment.enumeration import Enumerator, compute_average_posteriors
lazy from mixtura.consensus.reassessment import assess_consensus
lazy from mixtura.estimators import subjects

_SEARCH_OPTIONS = ("n_components", "noise", "init", "criterion", "max_iter", "tol", "random_state")


class FiniteMixture(MixtureAttributes, DensityMixin, MixtureInputs):
    """A mixture whose components are a product of distributions, each of some columns. NaN is a missing value.

    Parameters
    ----------
    distributions : sequence of those in `mixtura.distributions`
        Columns that none of them names are not used.
    n_components : int, sequence of int or "auto"
        "auto" tries 1 to 9, and continues while more components may improve the criterion.
    noise : bool
        Add a component that is uniform on the range of each column, which `n_components` does not count.
        Its rows get the label -1, which `init` may give too.
    covariates, outcomes : names or indices of columns, optional
        Predictors of membership, and columns to compare between the components. Neither is clustered. Numbers are
        continuous, and other columns are categorical.
    approach : "one-step", "two-step", "ml" or "bch"
        With "one-step", `covariates` are part of the likelihood and of `predict`. The others relate them to a
        mixture that is fitted without them.
    reference : int
        The component against which `covariates_` gives the odds.
    unseen : "error" or "missing"
        How to treat a category in new rows that the fit has not seen.
    init : "search", "emEM", "RndEM", "kmeans", "hierarchical" or a label for each row
    criterion : "bic", "icl", "aic" or "sabic"
    max_iter : int
        The most iterations of the run that gives the result.
    tol : float
        EM stops when its estimated distance from the optimum is less than this, in log-likelihood per row.
        With 0 it takes exactly `max_iter` plain steps.
    weight_type : "auto", "frequency" or "sampling"
        Whether `sample_weight` counts observations or gives relative shares. "auto" infers it from the data.
    random_state : int, Generator or None
    n_jobs : int or None
        Threads; the result does not depend on their number.

    Attributes
    ----------
    labels_, weights_ : the component of each row, numbered largest first, and the mixing weights
    noise_weight_ : the share of noise, which is 1 less the sum of `weights_`
    parameters_ : a DataFrame with a row for each parameter of each component. Its standard errors are computed on
        first use, and `attrs["note"]` says how, or why some are NaN
    covariates_, covariate_tests_, outcomes_, outcome_tests_ : DataFrames of the estimates and their Wald tests
    measurements_, means_, covariances_ : the names or indices of the numeric columns, K×p and K×p×p
    items_, levels_ : the names or indices of the items, and the categories of each
    probabilities_, response_table_ : for each item a table of K × categories, and all of them as a DataFrame
    model_, n_components_ : the chosen candidate
    log_likelihood_, n_parameters_, bic_, icl_ : its figures; the criteria are lower-is-better
    selection_ : a DataFrame with a row for each candidate
    n_iter_, converged_ : of the chosen run
    n_starts_, n_best_starts_ : the independent searches of the chosen candidate, and how many reached its optimum
    searched_rows_ : the size of the sample that the search ran on, or None; the fit ends on all rows
    outliers_ : rows that lie too far out to be fitted; they are labelled all the same
    weight_type_, effective_sample_size_ : how the rows were counted, and the n of the criteria
    notes_ : what was left out, and why
    """

    n_components: int | Sequence[int] | str
    tol: float
    weight_type: str
    random_state: Seed
    noise = False

    def __init__(
        self,
        distributions: Sequence[Distribution],
        n_components: int | Sequence[int] | str = "auto",
        *,
        noise: bool = False,
        covariates: Sequence[str | int] | str | None = None,
        approach: str = "one-step",
        reference: int = 0,
        outcomes: Sequence[str | int] | str | None = None,
        unseen: str = "error",
        init: str | ArrayLike = "search",
        criterion: str = "bic",
        max_iter: int = MAX_ITER,
        tol: float = TOLERANCE,
        weight_type: str = "auto",
        random_state: Seed = None,
        n_jobs: int | None = None,
    ) -> None:
        self._set_parameters(locals())

    def _set_parameters(self, arguments: dict[str, Any]) -> None:
        """Store a constructor's `arguments` unchanged, as scikit-learn requires."""
        for name in arguments.keys() - {"self"}:
            setattr(self, name, arguments[name])

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def _relate_auxiliary_data(
        self, fit: MixtureFit, rows: Rows, weighting: Weighting, data: AuxiliaryData | None
    ) -> AuxiliaryResults:
        """Also sets the attributes of the covariates and outcomes."""
        for name in ("covariate_effects_", "_covariate_ranges", "_outcome_tables"):
            self.__dict__.pop(name, None)
        if data is None:
            return AuxiliaryResults()
        results = relate_auxiliary_data(fit, rows, weighting.is_sampling, data)
        if results.effects:
            if self.reference >= fit.model.n_clusters:
                raise InputError(
                    f"reference must be below n_components, {fit.model.n_clusters}, not {self.reference}."
                )
            self.covariate_effects_ = results.effects
        if data.joint_covariates:
            self._covariate_ranges = compute_covariate_ranges(data.joint_covariates, fit.labels)
        if results.outcomes:
            self._outcome_tables = [table.to_dict("list") for table in tabulate_outcomes(results.outcomes)]
        return results

    def fit(self, X: Any, y: Any = None, sample_weight: ArrayLike | None = None) -> Self:
        """Fit every candidate and keep the best.

        Parameters
        ----------
        X : array, DataFrame, Parquet path or Dask collection
        y : ignored
        sample_weight : a weight for each row; see `weight_type`
        """
        with limit_threads(self.n_jobs):
            fit, rows, weighting, _, data = self._run_search(X, sample_weight)
            results = self._relate_auxiliary_data(fit, rows, weighting, data)
        self.density_, self.labels_ = fit.model, fit.labels
        self.summary_ = replace(fit.summary, notes=(*weighting.notes, *fit.summary.notes, *results.notes))
        self.__dict__.update(weighting.to_attributes())
        self._standard_errors = DeferredStandardErrors.from_fit(
            fit,
            rows,
            weighting.is_sampling,
            data.joint_covariates if data else None,
            results.theta_covariance,
            copy_rows=isinstance(rows, ArrayRows),
        )
        for note in self.notes_:
            warnings.warn(note, DataWarning, stacklevel=2)
        if self.tol > 0 and not self.converged_:
            warnings.warn(
                f"EM did not converge in {self.n_iter_} iterations. Raise max_iter.", ConvergenceWarning, 2
            )
        return self

    def _run_search(
        self, X: Any, sample_weight: ArrayLike | None
    ) -> tuple[MixtureFit, Rows, Weighting, Sequence[Distribution], AuxiliaryData | None]:
        if growth := self._get_growth():
            values, schema, distributions = self._prepare_subjects(X, growth)
        else:
            values, schema, distributions = self._prepare_fit(X, sample_weight)
        sample_weight = self._reduce_weights(X, sample_weight)
        columns = resolve_columns(distributions, schema.names, len(schema.columns))
        items = list_discrete_columns(schema, distributions, columns)
        rows, weighting = resolve_weights(as_rows(values, sample_weight), self.weight_type, items=items)
        options = {name: getattr(self, name) for name in _SEARCH_OPTIONS}
        data = self._read_auxiliary_data(X, rows)
        options["covariates"] = data.joint_covariates if data else None
        fit = fit_mixture(rows, schema, distributions, row_weight=weighting.row_weight, **options)
        return fit, rows, weighting, distributions, data

    def enumerate_components(
        self,
        X: Any,
        sample_weight: ArrayLike | None = None,
        *,
        all_models: bool = False,
        n_bootstrap: int = N_SEQUENTIAL_BOOTSTRAP,
    ) -> pd.DataFrame:
        """Fit each number of components from 1, and test it against one fewer. The estimator is not changed.

        It ends at the largest of `n_components`, or under "auto" two beyond the best.

        Parameters
        ----------
        X, sample_weight : as for `fit`
        all_models : bool
            Whether to list every model of the search, and not only the selected one.
        n_bootstrap : int
            The maximum number of samples of each bootstrap test.

        Returns
        -------
        DataFrame
            A row for each model and K: the criteria, the p-values `blrt_p` and `vlmr_p`, and `n_best_starts` of
            the `n_starts` independent searches that reached the log-likelihood.
        """
        if self.covariates is not None and self.approach == "one-step":
            raise InputError(
                "enumerate_components compares mixtures without covariates. Use approach='two-step'."
            )
        n_bootstrap = as_count(n_bootstrap, "n_bootstrap")
        state = self.random_state
        seed = state if isinstance(state, int) else int(make_rng(state).integers(2**31))
        with limit_threads(self.n_jobs):
            fit, rows, weighting, distributions, _ = clone(self)._run_search(X, sample_weight)
            enumerator = Enumerator(fit, rows, weighting, distributions, seed, n_bootstrap)
            return enumerator.tabulate_models(
                all_models, is_range_given=not isinstance(self.n_components, str)
            )

    def compute_average_probabilities(self, X: Any, sample_weight: ArrayLike | None = None) -> Floats:
        """For the rows that are assigned to each component (a row), the mean of `predict_proba`."""
        probabilities = self.predict_proba(X)
        weights = as_weights(self._reduce_weights(X, sample_weight), len(probabilities))
        return compute_average_posteriors(probabilities, weights)

    def _update_posteriors(
        self, X: Any, rows: Rows, logit: MembershipLogit, extrapolate: bool
    ) -> tuple[Floats, Floats]:
        covariates = self._encode_covariates(X, logit.design.schema, extrapolate)
        return logit.update_posteriors(self.density_.predict_proba(rows), self.density_.weights, covariates)

    def fit_predict(self, X: Any, y: Any = None, sample_weight: ArrayLike | None = None) -> Integers:
        """`labels_` after `fit`."""
        return self.fit(X, sample_weight=sample_weight).labels_

    def predict(self, X: Any, *, extrapolate: bool = False) -> Integers:
        """The most probable component of each row, or -1 for noise. See `predict_proba`."""
        with limit_threads(self.n_jobs):
            rows = self._encode(X)
            if logit := self.density_.logit:
                labels = self._update_posteriors(X, rows, logit, extrapolate)[0].argmax(1)
                return np.where(labels == self.density_.n_clusters, NOISE_LABEL, labels)
            return self.density_.predict(rows)

    def predict_proba(self, X: Any, *, extrapolate: bool = False) -> Floats:
        """The probability of each component for each row, n×K, and with `noise` a last column for it.

        A one-step covariate that lies far outside its fitted range is refused, unless `extrapolate` is set.
        """
        with limit_threads(self.n_jobs):
            rows = self._encode(X)
            if logit := self.density_.logit:
                return self._update_posteriors(X, rows, logit, extrapolate)[0]
            return self.density_.predict_proba(rows)

    def score_samples(self, X: Any) -> Floats:
        """The log-density of each row, given any covariates."""
        with limit_threads(self.n_jobs):
            rows = self._encode(X)
            densities = self.density_.score_samples(rows)
            if logit := self.density_.logit:
                densities += self._update_posteriors(X, rows, logit, extrapolate=True)[1]
            return densities

    def score(self, X: Any, y: Any = None, sample_weight: ArrayLike | None = None) -> float:
        """The mean log-density of the rows."""
        densities = self.score_samples(X)
        weights = as_weights(self._reduce_weights(X, sample_weight), len(densities))
        return float(np.average(densities, weights=weights))

    def impute(self, X: Any) -> Any:
        """The fitted columns of `X`, with the mean of each missing measurement and the mode of each missing item."""
        with limit_threads(self.n_jobs):
            rows = self._encode(X)
            values = self.density_.impute(rows)
        for index, column in enumerate(self.density_.schema.columns):
            if column.kind is Kind.ITEM and not column.categories:  # left out of the fit, so it is unchanged
                cells = np.asarray(split_columns(self._select_fitted_columns(X))[1][index])
                values = values if cells.dtype.kind in "iuf" else values.astype(object)
                values[:, index] = cells
        return values

    def sample(self, n_samples: int = 1, random_state: Seed = None, *, X: Any = None) -> tuple[Any, Integers]:
        """Rows drawn from the fit, and the component of each. The seed defaults to the estimator's.

        A regression resamples the fitted predictors. Given `X`, it draws `n_samples` copies of that table, each
        with its predictors and new responses. `Growth` needs `X`, and gives the component of each subject.
        """
        check_is_fitted(self)
        model, seed = self.density_, self.random_state if random_state is None else random_state
        if subject_model := model.subject_model:
            visits = subjects.encode_visits(X, subject_model, self.unseen)
            check_sample_size(as_count(n_samples, "n_samples") * len(visits.values), self.n_features_in_)
            return subjects.draw_visits(model, visits, n_samples, make_rng(seed))
        if X is None:
            return model.sample(n_samples, seed)
        values = self._encode(X).gather(attrgetter("values"))
        check_sample_size(as_count(n_samples, "n_samples") * len(values), model.n_columns)
        rows, labels = model.simulate_tables(values, n_samples, make_rng(seed))
        return model.schema.decode(rows), model.component_to_cluster[labels]

    def overlap(self) -> Overlap:
        """How often the fitted components are mistaken for each other."""
        check_is_fitted(self)
        return self.density_.overlap()

    def _assess(
        self, X: Any, sample_weight: ArrayLike | None, weight_type: str, random_state: Seed, **bootstrap: Any
    ) -> Assessment:
        if bootstrap and self.density_.logit:
            raise InputError(
                "test and intervals refit without covariates, so they need another approach than one-step."
            )
        rows, weighting = self._encode_weighted(X, sample_weight, weight_type)
        if self.measurements_:
            self._check_ranges(self.density_, rows)
        fit = MixtureFit(self.density_, self.density_.predict(rows), self.summary_)
        if options := self.summary_.consensus_options:
            return assess_consensus(
                fit, rows, weighting=weighting, random_state=random_state, **options, **bootstrap
            )
        return assess_mixture(fit, rows, weighting=weighting, random_state=random_state, **bootstrap)
