"""The tables, notes and methods sentences of --covariates and --outcomes."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from mixtura.analysis.options import Options
from mixtura.analysis.result import AnalysisResult
from mixtura.errors import InputError
from mixtura.inference.auxiliary import AuxiliaryData, AuxiliaryResults
from mixtura.inference.covariates import Approach
from mixtura.inference.effects import CovariateEffects
from mixtura.inference.first_step import Scope
from mixtura.inference.outcomes import Outcome, tabulate_outcomes
from mixtura.tables.formats import (
    P_VALUE,
    BoundedSpec,
    choose_estimate_spec,
    choose_unit_spec,
    format_quantity,
    quote_text,
)
from mixtura.tables.table import DisplayColumn, ResultTable

_APPROACHES = {
    Approach.ONE_STEP: "in one step with the mixture [one-step]",
    Approach.TWO_STEP: "by the two-step method, which holds the distributions of the clusters fixed [two-step]",
    Approach.ML: "by the three-step method with modal assignment and the maximum-likelihood correction for "
    "misclassification [three-step three-step-errors]",
    Approach.BCH: "by the three-step method with modal assignment and the BCH correction for misclassification "
    "[bch three-step three-step-errors]",
}
_MAX_FIXED_LOG_ODDS = 10  # a larger odds ratio is written with an exponent
_TEST_COLUMNS = {
    "statistic": DisplayColumn("Wald χ²", ",.2f"),
    "df": DisplayColumn("df"),
    "p_value": DisplayColumn("p", P_VALUE),
}


def resolve_reference(options: Options, n_clusters: int) -> int:
    """The index of the cluster that --reference gives by its name or its number from 1."""
    reference = options.reference or "1"
    if options.reference and reference in (options.names or ()):
        return list(options.names or ()).index(reference)
    if not (reference.isdecimal() and 1 <= int(reference) <= n_clusters):
        raise InputError(
            f"--reference must be a cluster's name or its number, 1 to {n_clusters}, not {reference!r}."
        )
    return int(reference) - 1


def add_effects(
    analysis: AnalysisResult, options: Options, data: AuxiliaryData, results: AuxiliaryResults
) -> AnalysisResult:
    """`analysis` with the `results` of `data`."""
    tables: list[ResultTable] = []
    sentences: list[str] = []
    json_fields: dict[str, object] = {}
    if data.covariates:
        json_fields |= {"approach": data.approach.value, "covariates": [], "covariate_tests": []}
    if data.outcomes:
        json_fields |= {"outcomes": [], "outcome_tests": []}
    if effects := results.effects:
        reference = resolve_reference(options, len(analysis.names))
        tables += _tabulate_covariates(effects, reference)
        sentences += _describe_covariates(data, effects, reference)
        json_fields["reference"] = reference + 1
        if data.joint_covariates:
            stored = analysis.estimator
            parameters = stored.parameters | {"reference": reference}
            fitted = stored.fitted | {"covariate_effects_": effects}
            analysis = replace(analysis, estimator=replace(stored, parameters=parameters, fitted=fitted))
    if results.outcomes:
        tables += _tabulate_outcomes(results.outcomes)
        sentences += _describe_outcomes(results.outcomes)
    if tables:
        sentences += _describe_uncertainty(
            results, bool(analysis.weighting and analysis.weighting.is_sampling)
        )
    json_fields |= {table.name: _list_records(table.data) for table in tables}
    return replace(
        analysis.extend(tables, **json_fields),
        covariate_effects=effects,
        methods=(*analysis.methods, *sentences),
        notes=(*analysis.notes, *results.notes),
    )


def _list_records(data: pd.DataFrame) -> list[dict[str, object]]:
    return data.astype(object).where(data.notna(), None).to_dict("records")


def _tabulate_covariates(effects: CovariateEffects, reference: int) -> Iterator[ResultTable]:
    data = effects.tabulate_coefficients(reference)
    data["cluster"] += 1
    columns = {
        "cluster": DisplayColumn("Cluster"),
        "term": DisplayColumn("Term"),
        "estimate": DisplayColumn("Log odds"),
        "standard_error": DisplayColumn("SE"),
        "p_value": DisplayColumn("p", P_VALUE),
        "odds_ratio": DisplayColumn("Odds ratio"),
        "odds_ratio_lower": DisplayColumn(
            "95% interval", paired_with="odds_ratio_upper", template="{} to {}"
        ),
    }
    captions = [f"The odds of each cluster against cluster {reference + 1}, per unit of a numeric covariate."]
    design = effects.design
    baselines = [
        design.format_level(j, codes[0]) for j, codes in enumerate(design.levels) if codes is not None
    ]
    if baselines:
        captions.append(f"A category is compared with the most frequent one: {_quote_names(baselines)}.")
    if separating := effects.find_separating_covariates():
        captions.append(
            f"Empty cells have no finite estimate, owing to separation by {_quote_names(separating)}."
        )
    # A term has the same decimals in every cluster, and enough of them to tell its odds ratio from 1.
    errors = data.groupby("term")["standard_error"].transform("min")
    is_large = data["odds_ratio_upper"] > np.exp(_MAX_FIXED_LOG_ODDS)
    specs = np.where(is_large, "#.3g", errors.clip(upper=1).map(choose_estimate_spec)).tolist()
    yield ResultTable(
        "covariates", "Covariates of membership", data, columns, " ".join(captions), row_specs=specs
    )
    yield ResultTable(
        "covariate_tests",
        "Tests of the covariates",
        effects.tabulate_tests(),
        {"covariate": DisplayColumn("Covariate"), **_TEST_COLUMNS},
        "Each tests that the covariate has no effect on any cluster, given the other covariates.",
    )


def _tabulate_outcomes(outcomes: list[Outcome]) -> Iterator[ResultTable]:
    estimates, tests = tabulate_outcomes(outcomes)
    estimates["cluster"] += 1
    tests[["cluster", "other_cluster"]] += 1
    columns = {
        "outcome": DisplayColumn("Outcome"),
        "category": DisplayColumn("Category"),
        "cluster": DisplayColumn("Cluster"),
        "estimate": DisplayColumn("Estimate"),
        "standard_error": DisplayColumn("SE"),
        "lower": DisplayColumn("95% interval", paired_with="upper", template="{} to {}"),
    }
    if not any(outcome.is_categorical for outcome in outcomes):
        del columns["category"]
    specs = [
        BoundedSpec(".3f") if outcome.is_categorical else choose_unit_spec(outcome.scale / 10)
        for outcome in outcomes
        for _ in range(outcome.estimates.size)
    ]
    caption = "The mean, or the probability of each category, corrected for misclassification."
    yield ResultTable("outcomes", "Outcomes", estimates, columns, caption, row_specs=specs)
    columns = {
        "outcome": DisplayColumn("Outcome"),
        "cluster": DisplayColumn("Cluster"),
        "other_cluster": DisplayColumn("Against"),
        **_TEST_COLUMNS,
    }
    caption = (
        "An outcome's first test is that all clusters are equal. The p-values of the pairs are not adjusted for "
        "multiple comparisons."
    )
    yield ResultTable("outcome_tests", "Tests of the outcomes", tests, columns, caption)


def _quote_names(names: Iterable[str]) -> str:
    *others, last = map(quote_text, names)
    return f"{', '.join(others)} and {last}" if others else last


def _describe_covariates(data: AuxiliaryData, effects: CovariateEffects, reference: int) -> Iterator[str]:
    yield (
        f"Membership was regressed on {_quote_names(effects.design.schema.names)} by a multinomial logit, with "
        f"cluster {reference + 1} as the reference, {_APPROACHES[data.approach]}."
    )
    is_one_step = data.approach is Approach.ONE_STEP
    if is_one_step:
        yield "The covariates enter each row's probabilities, but not the overlap or the assessment."
    if data.covariates and (n_missing := data.covariates.n_missing):
        scope = "the fit, and assigned by their other values" if is_one_step else "this regression only"
        yield f"Rows that lack a covariate ({n_missing:,}) were left out of {scope}."
    if separating := effects.find_separating_covariates():
        yield (
            f"Owing to separation by {_quote_names(separating)}, some coefficients have no finite estimate and are "
            "not reported [separation]."
        )


def _describe_outcomes(outcomes: list[Outcome]) -> Iterator[str]:
    yield (
        f"The clusters were compared on {_quote_names(outcome.name for outcome in outcomes)} by Wald tests, with the "
        "BCH correction for misclassification under proportional assignment [bch distal]."
    )
    for outcome in outcomes:
        if outcome.n_missing:
            rows = format_quantity(outcome.n_missing, "row")
            yield f"The comparison on {_quote_names([outcome.name])} omits {rows} without a value."


def _describe_uncertainty(results: AuxiliaryResults, is_sampling: bool) -> Iterator[str]:
    if results.scopes == {Scope.BOTH_STEPS}:
        yield "The standard errors and 95% Wald intervals include the uncertainty of the mixture's parameters."
    if is_sampling:
        yield "They are sandwich estimates under the sampling weights."
