"""The standard error of each row of a mixture's parameter table: by the delta method, or by the bootstrap."""

from collections.abc import Callable
from copy import copy
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np

from mixtura.assessment.bootstrap import resample_estimates
from mixtura.assessment.refits import Refitter, compute_log_likelihood
from mixtura.assessment.weighted_sample import MIN_ROWS, WeightedSample
from mixtura.distributions.base import AT_BOUNDARY, SHRUNKEN
from mixtura.engine.membership import LogitMembership
from mixtura.errors import InputError
from mixtura.mixture.covariates import Covariates
from mixtura.mixture.fitted import FittedMixture
from mixtura.mixture.fitting import MixtureFit
from mixtura.runtime import progress
from mixtura.runtime.arrays import Floats
from mixtura.runtime.blocks import ArrayRows, MappedRows, Rows
from mixtura.runtime.threads import limit_blas_threads
lazy from mixtura.inference.information import MAX_PARAMETERS, Information, compute_information
lazy from mixtura.inference.parameters import MixtureParameters

MIN_BOOTSTRAP, MAX_BOOTSTRAP = 100, 400  # the Monte Carlo error of a standard error is 7% and 3.5%

_MAX_EVALUATIONS = 10_000  # of the information; the bootstrap takes about as many passes over the rows
_TARGET_FLOP_COUNT = 3e10  # a few seconds; beyond it, the rows and then the refits are fewer
_MAX_BOOTSTRAP_FLOP_COUNT = 2e11
_ITERATIONS_PER_REFIT = 20
_MIN_POSTERIOR = 1e-4
_NULL_SHARE = 1e-3  # of a parameter's gradient, which lies along directions that are not identified

_UNIDENTIFIED = "the model is not identified: other values fit exactly as well"
_TOO_SLOW = "and its bootstrap would take too long"
_NOT_STORED = (
    "they need the fitted rows, which a saved, pickled or copied model does not hold. Read parameters_ before "
    "saving, or fit the model again"
)
_NO_OPTIMUM = (
    "the estimates are not at a maximum of the likelihood, as when they are computed from a given partition. "
    "Name a method or a model to get one"
)


class StandardErrors(NamedTuple):
    """`values` for the rows of `make_parameter_table`, NaN where there is none, and a `note` on how and why."""

    values: Floats | float
    note: str

    @classmethod
    def from_failure(cls, reason: str) -> Self:
        return cls(np.nan, f"There are no standard errors: {reason.rstrip('.')}.")


class DeferredStandardErrors:
    """Standard errors that are computed on first use. A saved or pickled copy has any result, and never the rows."""

    def __init__(self, state: StandardErrors | Callable[[], StandardErrors] | None = None) -> None:
        self.state = state

    @property
    def result(self) -> StandardErrors:
        if callable(state := self.state):
            self.state = state = state()  # this frees the rows
        return state or StandardErrors.from_failure(_NOT_STORED)

    @classmethod
    def from_fit(
        cls,
        fit: MixtureFit,
        rows: Rows,
        is_sampling: bool,
        covariates: Covariates | None,
        theta_covariance: Floats | None,
        *,
        copy_rows: bool = False,
    ) -> Self:
        """`covariates` are those of a one-step fit, and `theta_covariance` is from its joint information.

        With `copy_rows`, the rows that are needed are copied now, so the caller may change or free its array.
        """
        if theta_covariance is not None:
            return cls(partial(_apply_delta_method, fit.model, theta_covariance, is_sampling))
        if reason := _explain_early_refusal(fit):
            return cls(StandardErrors.from_failure(reason))
        if covariates:
            n_columns = len(covariates.transform) + rows.n_columns
            rows = MappedRows(rows.exclude(~covariates.is_complete), covariates.prepend_matrix, n_columns)
        take_sample = partial(WeightedSample.from_fit, replace(fit, evaluators={}), rows, is_sampling)
        if copy_rows:
            take_sample = partial(copy, take_sample())
        return cls(partial(estimate_standard_errors, fit.model, take_sample, is_sampling))

    def __reduce__(self) -> tuple[Any, ...]:
        return self.from_dict, (self.to_dict(),)

    def to_dict(self) -> dict[str, Any]:
        return self.state._asdict() if isinstance(self.state, StandardErrors) else {}

    @classmethod
    def from_dict(cls, entry: dict[str, Any]) -> Self:
        return cls(StandardErrors(**entry) if entry else None)


def estimate_standard_errors(
    model: FittedMixture, take_sample: Callable[[], WeightedSample], is_sampling: bool
) -> StandardErrors:
    """`take_sample` gives the rows that `model` was fitted to, after the design matrix of any `model.logit`."""
    try:
        with progress.stage("Standard errors"), limit_blas_threads():
            return _estimate(model, take_sample().merge_repetitions(), is_sampling)
    except (InputError, OSError, np.linalg.LinAlgError) as error:  # the estimates must remain available
        return StandardErrors.from_failure(str(error))


def _explain_early_refusal(fit: MixtureFit) -> str:
    """Why there will be no standard errors, if that is known without the rows, or an empty string."""
    if fit.model.has_composite_clusters:
        return _NO_OPTIMUM
    best = fit.summary.best
    if best.n_parameters > MAX_PARAMETERS and (evaluator := fit.evaluators.get(best.n_components)):
        flop_count = evaluator.layout.count_iteration_flops(min(len(fit.labels), MIN_ROWS))
        if MIN_BOOTSTRAP * _ITERATIONS_PER_REFIT * flop_count > _MAX_BOOTSTRAP_FLOP_COUNT:
            return f"the model has {best.n_parameters:,.0f} parameters, {_TOO_SLOW}"
    return ""


@limit_blas_threads()
def _apply_delta_method(model: FittedMixture, covariance: Floats, is_sampling: bool) -> StandardErrors:
    values = _compute_norms(MixtureParameters(model).compute_table_jacobian(), covariance)
    return StandardErrors(values, f"{_describe_source(is_sampling)}, jointly with the covariates.")


def _describe_source(is_sampling: bool) -> str:
    return f"Standard errors are from the {'sandwich estimator' if is_sampling else 'observed information'}"


def _drop_design(model: FittedMixture, sample: WeightedSample) -> ArrayRows:
    """The information of one block takes up to 100 MB, so few are buffered."""
    values = np.ascontiguousarray(sample.values[:, -model.n_columns :])
    return ArrayRows(values, sample.weights, blocks_per_thread=1)


def _estimate(model: FittedMixture, sample: WeightedSample, is_sampling: bool) -> StandardErrors:
    models = model.make_refit_models(_drop_design(model, sample).values)
    is_identified = models.is_identified(model.n_components)
    if model.logit:
        models = models.with_membership(LogitMembership(n_columns=len(model.logit.design.terms)))
    elif not is_identified:
        raise InputError(_UNIDENTIFIED)
    refitter = Refitter(models, model.n_components)
    layout = refitter.layout
    if reason := _explain_missing_information(model):
        return StandardErrors(*_bootstrap(model, refitter, sample, reason))

    n_evaluations = MixtureParameters(model).count_evaluations()
    thinned = sample.thin(
        _TARGET_FLOP_COUNT / ((1 + n_evaluations) * layout.flop_count + layout.n_parameters**2)
    )
    information = compute_information(model, _drop_design(model, thinned), thinned.variances)
    jacobian = information.parameters.compute_table_jacobian()
    if reason := _explain_irregularity(information):
        values, note = _bootstrap(model, refitter, sample, reason)
        # The bootstrap is inconsistent for such a parameter itself (Andrews 2000), and would often give it 0.
        if (is_at_boundary := _find_boundary_parameters(information, jacobian)).any():
            values[is_at_boundary] = np.nan
            note += " A parameter that is fixed or at a boundary has none."
    else:
        _require_optimum(information.compute_newton_decrement() / 2, layout.n_parameters, thinned)
        values = _compute_norms(jacobian, information.compute_covariance(is_sampling))
        note = f"{_describe_source(is_sampling)}{_describe_thinning(thinned)}."
    # A prior or covariates can identify what the likelihood of these columns does not.
    if (
        is_identified
        and not layout.has_prior
        and (is_unidentified := _find_unidentified(information, jacobian)).any()
    ):
        values[is_unidentified] = np.nan
        note += f" Some are missing, since {_UNIDENTIFIED}."
    return StandardErrors(values, note)


def _explain_irregularity(information: Information) -> str:
    """Why the inverse of the information is not the covariance, or an empty string."""
    if information.parameters.model.logit:
        return "the covariates are fitted jointly"
    if reason := information.parameters.irregularity:
        return reason
    if not information.is_interior.all():
        return AT_BOUNDARY
    return "" if information.is_maximum else "the information is not positive definite"


def _explain_missing_information(model: FittedMixture) -> str:
    """Why the information is not computed, or an empty string."""
    if not all(distribution.parameterize() for distribution in model.distributions):
        return "the model has no observed information"
    parameters = MixtureParameters(model)
    # Beside other distributions, the information is still needed to find their boundaries.
    if parameters.irregularity == SHRUNKEN and len(model.distributions) == 1:
        return SHRUNKEN
    if parameters.size > MAX_PARAMETERS or parameters.count_evaluations() > _MAX_EVALUATIONS:
        return f"the model has {parameters.size:,} parameters"
    return ""


def _require_optimum(gain: float, n_parameters: int, sample: WeightedSample) -> None:
    """`gain` is the log-likelihood up to the maximum. Half a standard error in each parameter is tolerated.

    Thinning alone moves the maximum, by about `max_mass` / 2 for each parameter.
    """
    if gain > (n_parameters + 4) * (1 / 8 + 2 * (sample.max_mass - 1)):
        raise InputError(_NO_OPTIMUM)


def _describe_thinning(sample: WeightedSample) -> str:
    return f", on {len(sample.values):,} sampled rows" if sample.max_mass > 1 else ""


def _normalize_rows(jacobian: Floats) -> tuple[Floats, Floats]:
    """Rows of at most 1, and their scales. The square of a variance in extreme units would overflow."""
    scales = np.abs(jacobian).max(1, initial=0)
    return jacobian / np.where(scales > 0, scales, 1)[:, None], scales


def _compute_norms(jacobian: Floats, covariance: Floats) -> Floats:
    rows, scales = _normalize_rows(jacobian)
    return scales * np.sqrt(np.vecdot(rows @ covariance, rows).clip(0))


def _find_unidentified(information: Information, jacobian: Floats) -> np.ndarray:
    """Whether each parameter changes along a direction in which the likelihood does not."""
    rows, is_interior = _normalize_rows(jacobian)[0], information.is_interior
    norms = np.linalg.norm(rows[:, is_interior] / np.sqrt(information.complete_diagonal[is_interior]), axis=1)
    return np.linalg.norm(rows @ information.null_space, axis=1) > _NULL_SHARE * norms


def _find_boundary_parameters(information: Information, jacobian: Floats) -> np.ndarray:
    """Whether each parameter is constant, or depends most on a coordinate that is at a boundary."""
    sizes = np.abs(jacobian)
    return sizes[:, ~information.is_interior].max(1, initial=0) >= 0.5 * sizes.max(1, initial=0)


def _bootstrap(
    model: FittedMixture, refitter: Refitter, sample: WeightedSample, reason: str
) -> tuple[Floats, str]:
    """The standard deviation over refits, which start at the estimate and so keep its order of the components."""
    layout = refitter.layout
    sample = sample.thin(_TARGET_FLOP_COUNT / (MAX_BOOTSTRAP * _ITERATIONS_PER_REFIT * layout.flop_count))
    refit_flop_count = _ITERATIONS_PER_REFIT * layout.count_iteration_flops(len(sample.values))
    n_bootstrap = int(np.clip(_TARGET_FLOP_COUNT / refit_flop_count, MIN_BOOTSTRAP, MAX_BOOTSTRAP))
    if n_bootstrap * refit_flop_count > _MAX_BOOTSTRAP_FLOP_COUNT:
        raise InputError(f"{reason}, {_TOO_SLOW}")
    # Each row counts in each component by its posterior probability, so that the first M-step gives `model`.
    rows = _drop_design(model, sample)
    posteriors = model.predict_proba(rows)
    indices, labels = np.nonzero(posteriors > _MIN_POSTERIOR)
    weights = sample.weights[indices] * posteriors[indices, labels]
    tiles = refitter.make_tiles(sample.values, sample.weights)
    start = refitter.fit_labels(refitter.make_tiles(sample.values[indices], weights), labels)
    if not (center := start and refitter.fit_parameters(tiles, start.theta)):
        raise InputError("the model collapses when it is refitted")
    if not model.logit:  # `score_samples` leaves out the covariates
        gain = compute_log_likelihood(tiles, center) - sample.weights @ model.score_samples(rows)
        _require_optimum(abs(float(gain)), layout.n_parameters, sample)
    deviations = resample_estimates(
        refitter,
        center,
        sample.values,
        sample.draw_weights,
        lambda run: refitter.read_model(model, run).flatten_parameters(),
        n_bootstrap,
        np.random.default_rng(0),
    )
    if len(deviations) < n_bootstrap / 2:
        raise InputError(
            f"the model collapses in {n_bootstrap - len(deviations)} of {n_bootstrap} bootstrap samples"
        )
    normalized, scales = _normalize_rows(deviations.T)
    note = f"Standard errors are from {len(deviations)} bootstrap samples{_describe_thinning(sample)}, since {reason}."
    return scales * normalized.std(1, ddof=1), note
