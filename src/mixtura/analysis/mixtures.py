"""Mixtures of every family."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from mixtura.analysis.assignment import Assigner, make_cluster_names
from mixtura.analysis.auxiliary import read_auxiliary_values
from mixtura.analysis.disclosure import mask_single_rows
from mixtura.analysis.families import FAMILIES, GENERAL_ESTIMATOR
from mixtura.analysis.inputs import Inputs
from mixtura.analysis.options import Options
from mixtura.analysis.profiles import Profiles
from mixtura.analysis.result import AnalysisResult
from mixtura.analysis.selection import Selection
from mixtura.analysis.verdict import add_assessment
from mixtura.assessment.methods import assess_mixture
from mixtura.assessment.ranges import compute_covariate_ranges
from mixtura.assessment.standard_errors import DeferredStandardErrors
from mixtura.distributions.base import Distribution
from mixtura.distributions.details import Details
from mixtura.errors import InputError
from mixtura.io.models import StoredEstimator
from mixtura.mixture import fitting
from mixtura.mixture.covariates import Covariates
from mixtura.mixture.fitted import FittedMixture
from mixtura.mixture.summary import Alternatives, FitSummary
from mixtura.runtime.arrays import Floats
from mixtura.runtime.blocks import ArrayRows, Rows
from mixtura.runtime.sources import as_rows
from mixtura.schema.design import find_complete_rows
from mixtura.schema.duplicates import compute_row_keys
from mixtura.schema.schema import Schema
from mixtura.schema.supports import SupportType
from mixtura.schema.weighting import Weighting, resolve_weights
from mixtura.search.settings import MAX_COMPONENTS, MIN_AUTO_COMPONENT_ROWS
from mixtura.tables.formats import (
    format_quantity,
    format_range,
)
lazy from mixtura.analysis.effects import add_effects, resolve_reference
lazy from mixtura.analysis.enumeration import add_enumeration
lazy from mixtura.assessment.enumeration import Enumerator
lazy from mixtura.distributions.growth import SubjectGrowth
lazy from mixtura.inference.auxiliary import AuxiliaryData, relate_auxiliary_data

_SEARCH_OPTIONS = ("criterion", "init", "noise", "weights", "weight_type", "test", "intervals", "enumerate")
_AUXILIARY_OPTIONS = ("covariates", "approach", "reference", "outcomes")
_SEARCH_PARAMETERS = {"k": "n_components", "criterion": "criterion", "init": "init", "seed": "random_state"}


class MixtureProblem(NamedTuple):
    """The encoded `rows` and their `schema`, how they are counted, and the `distributions` to fit to them."""

    rows: Rows
    schema: Schema
    weighting: Weighting
    distributions: Sequence[Distribution]
    auxiliary: AuxiliaryData | None

    @property
    def joint_covariates(self) -> Covariates | None:
        return self.auxiliary.joint_covariates if self.auxiliary else None


def fit_mixture(method: str, inputs: Inputs, options: Options) -> AnalysisResult:
    problem = prepare_problem(method, inputs, options)
    fit = fitting.fit_mixture(
        problem.rows,
        problem.schema,
        problem.distributions,
        row_weight=problem.weighting.row_weight,
        noise=options.noise,
        covariates=problem.joint_covariates,
        **_collect_parameters(options, _SEARCH_PARAMETERS),
    )
    analysis = build_result(method, inputs, options, problem, fit, Selection.from_summary(fit.summary))
    if options.enumerate:
        enumerator = Enumerator(fit, problem.rows, problem.weighting, problem.distributions, options.seed)
        return add_enumeration(analysis, options, enumerator)
    return analysis


def prepare_problem(method: str, inputs: Inputs, options: Options) -> MixtureProblem:
    family, columns = FAMILIES[method], inputs.schema.names
    options.check_applicable(method, (*_SEARCH_OPTIONS, *_AUXILIARY_OPTIONS, *SupportType, *family.options))
    distributions = family.make_distributions(inputs.schema, _collect_parameters(options, family.options))
    values: Floats | Rows
    if subjects := inputs.subjects:
        schema, values = subjects.model.statistics_schema, inputs.data.to_numpy()
        distributions = [SubjectGrowth(model=subjects.model)]
    else:
        table = inputs.data if inputs.schema.items else inputs.values
        schema, values = fitting.infer_table_schema(
            table, distributions, columns, len(columns), inputs.weights
        )
    indices = fitting.resolve_columns(distributions, schema.names or columns, len(schema.columns))
    items = fitting.list_discrete_columns(schema, distributions, indices)
    rows, weighting = resolve_weights(as_rows(values, inputs.weights), options.weight_type, items=items)
    return MixtureProblem(rows, schema, weighting, distributions, _read_auxiliary_data(inputs, options, rows))


def _read_auxiliary_data(inputs: Inputs, options: Options, rows: Rows) -> AuxiliaryData | None:
    if not (inputs.covariates or inputs.outcomes):
        return None
    # An invalid reference is refused before the fit, as far as the number of clusters is known.
    resolve_reference(options, max(options.k) if options.k else MAX_COMPONENTS)
    if options.approach == "one-step" and (options.test or options.intervals or options.enumerate):
        raise InputError(
            "--test, --intervals and --enumerate refit the mixture without covariates, so they do not go with "
            "--approach one-step. Use the default approach."
        )
    covariates, outcomes = (
        (schema, read_auxiliary_values(inputs.table, schema)) if schema else None
        for schema in (inputs.covariates, inputs.outcomes)
    )
    return AuxiliaryData.from_columns(covariates, outcomes, options.approach or "two-step", rows.weights)


def _store_estimator(
    method: str,
    inputs: Inputs,
    options: Options,
    problem: MixtureProblem,
    fit: fitting.MixtureFit,
    theta_covariance: Floats | None,
) -> StoredEstimator:
    """The method's preset, or a `FiniteMixture` where no preset has these distributions or noise."""
    family = FAMILIES[method]
    kind = GENERAL_ESTIMATOR if fit.model.noise or fit.model.logit else family.estimator
    parameters = _collect_parameters(options, _SEARCH_PARAMETERS)
    if kind == GENERAL_ESTIMATOR:
        parameters |= {"distributions": list(problem.distributions), "noise": bool(fit.model.noise)}
        if fit.model.logit:
            parameters["covariates"] = list(options.covariates)
    else:
        parameters |= _collect_parameters(options, family.options)
        if method == "mixed":
            parameters["items"] = inputs.schema.items
    parameters["weight_type"] = options.weight_type
    columns = inputs.schema.names
    if inputs.subjects:
        parameters["distributions"] = [inputs.subjects.distribution]
        columns = (*columns, inputs.subjects.model.subject)
    attributes = problem.weighting.to_attributes()
    if covariates := problem.joint_covariates:
        attributes["_covariate_ranges"] = compute_covariate_ranges(covariates, fit.labels)
    return StoredEstimator.from_fit(
        kind,
        parameters,
        columns,
        density_=fit.model,
        summary_=fit.summary,
        _standard_errors=DeferredStandardErrors.from_fit(
            fit,
            problem.rows,
            problem.weighting.is_sampling,
            covariates,
            theta_covariance,
            copy_rows=isinstance(problem.rows, ArrayRows),
        ),
        **attributes,
    )


def build_result(
    method: str,
    inputs: Inputs,
    options: Options,
    problem: MixtureProblem,
    fit: fitting.MixtureFit,
    selection: Selection | None,
    alternatives: Alternatives | None = None,
) -> AnalysisResult:
    """The tables, sentences and assessment of `fit`. With `alternatives`, it was estimated given a partition."""
    rows, weighting = problem.rows, problem.weighting
    model, summary, best = fit.model, fit.summary, fit.summary.best
    names = make_cluster_names(model.n_clusters)
    details = model.describe_fit(names, rows)
    results = problem.auxiliary and relate_auxiliary_data(fit, rows, weighting.is_sampling, problem.auxiliary)
    analysis = AnalysisResult(
        inputs,
        method,
        best.model,
        f"a {model.format_title()}",
        fit.labels,
        Assigner(model, names),
        _store_estimator(
            method, inputs, options, problem, fit, results.theta_covariance if results else None
        ),
        (
            *(_describe_estimation(model) if alternatives else _describe_search(fit)),
            *_describe_method(fit, details, inputs),
        ),
        profiles=Profiles.from_model(model),
        selection=selection,
        overlap=None if alternatives and options.assess else model.overlap(),
        json_fields={
            **{
                name: getattr(best, name)
                for name in ("log_likelihood", "n_parameters", "bic", "icl", "entropy")
            },
            **{
                name: getattr(summary, name)
                for name in ("converged", "n_starts", "n_best_starts", "searched_rows")
            },
            "outliers": [inputs.table.get_global_row_number(row) for row in summary.outliers],
        },
        notes=_format_notes(summary, inputs),
    )
    assessment_options: dict[str, Any] = {
        "weighting": weighting,
        "alternatives": alternatives,
        "test": options.test,
        "intervals": options.intervals,
        "random_state": options.seed,
    }
    analysis = analysis.with_weighting(weighting)
    tables = [mask_single_rows(analysis, table) for table in details.tables]
    analysis = add_assessment(
        analysis.extend(tables, **details.json_fields),
        options,
        partial(assess_mixture, fit, rows, **assessment_options),
    )
    if problem.auxiliary and results:
        analysis = add_effects(analysis, options, problem.auxiliary, results)
    return replace(analysis, verdict=(*analysis.verdict, *_format_boundary_warning(summary, rows, options)))


def _format_boundary_warning(summary: FitSummary, rows: Rows, options: Options) -> tuple[str, ...]:
    """A sentence if the selected K is the largest of several, and the rows allow a search of a larger one."""
    counts = [candidate.n_components for candidate in summary.candidates]
    if not min(counts) < summary.best.n_components == max(counts):
        return ()
    keys = compute_row_keys(rows)
    n_distinct = len(np.unique(keys if rows.weights is None else keys[rows.weights > 0]))
    if max(counts) >= min(MAX_COMPONENTS, n_distinct if options.k else n_distinct // MIN_AUTO_COMPONENT_ROWS):
        return ()
    return (
        f"{summary.criterion.upper()} still falls at K={max(counts)}, the largest number tried, so more clusters "
        "may fit better.",
    )


def _collect_parameters(options: Options, names: dict[str, str]) -> dict[str, Any]:
    """The options that are set, under the estimator's `names` for them."""
    return {name: value for option, name in names.items() if (value := getattr(options, option)) is not None}


def _format_notes(summary: FitSummary, inputs: Inputs) -> tuple[str, ...]:
    notes = [*summary.notes, *summary.format_outlier_notes(inputs.table.get_global_row_number)]
    if not summary.converged:
        notes.append(
            f"EM had not converged after {summary.n_iter:,} iterations, so the estimates may be inaccurate."
        )
    return tuple(notes)


def _describe_estimation(model: FittedMixture) -> list[str]:
    return [f"We then estimated a {model.title} [{' '.join(model.references)}] given this partition."]


def _describe_search(fit: fitting.MixtureFit) -> list[str]:
    model, summary, best = fit.model, fit.summary, fit.summary.best
    counts = [candidate.n_components for candidate in summary.candidates]
    n_models = len({candidate.model for candidate in summary.candidates})
    scope = f"{format_range(counts)} {'components' if max(counts) > 1 else 'component'}"
    if n_models > 1:
        scope += f" under {n_models} models"
    sentences = [
        f"We fitted a {model.title} [{' '.join(model.references)}] by the EM algorithm [em], with {scope}."
    ]
    statistics = f"log-likelihood {best.log_likelihood:,.2f} and BIC {best.bic:,.2f}"
    subject = (
        f"Model {best.model}"
        if n_models > 1 or (model.description and not model.is_conditional)
        else "The model"
    )
    if len(counts) > 1:
        sentences.append(
            f"{subject} with {format_quantity(best.n_components, 'component')} had "
            f"{summary.format_rule()} [{summary.criterion}] and was chosen ({statistics})."
        )
    else:
        sentences.append(f"{subject} had the {statistics}.")
    return sentences


def _describe_method(fit: fitting.MixtureFit, details: Details, inputs: Inputs) -> tuple[str, ...]:
    model, summary, best = fit.model, fit.summary, fit.summary.best
    sentences = list(details.sentences)
    if model.noise:
        sentences.append(
            f"A further, uniform component took the noise [noise], with a weight of {model.noise_weight:.1%}."
        )
    if summary.n_starts > 1 and best.n_components > 1:
        sentences.append(
            f"Of {summary.n_starts} independent searches, {summary.n_best_starts} reached this solution."
        )
    if summary.searched_rows:
        sentences.append(
            f"The search ran on {summary.searched_rows:,} of the rows, and the final fit on all."
        )
    if subjects := inputs.subjects:
        n_visits = np.count_nonzero(find_complete_rows(subjects.visits.values))
        sentences.append(
            f"The {inputs.n_rows:,} subjects had {n_visits:,} complete visits; any others were taken as missing at "
            "random. The sample size in BIC is the number of subjects."
        )
    if incomplete := np.count_nonzero(~inputs.complete):
        sentences.append(
            f"Rows with missing values ({incomplete:,}) were kept, by the likelihood of their observed values, which "
            "assumes that values are missing at random."
        )
    if model.n_clusters > 1 and not model.has_composite_clusters:
        sentences.append("Each component is one cluster.")
    sentences.append("Each row was assigned to its most probable cluster.")
    if model.n_clusters > 1:
        sentences.append(
            "Overlap is the probability that a row of one cluster is taken for another [overlap]."
        )
    return tuple(sentences)
