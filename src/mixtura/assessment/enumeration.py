"""Class enumeration: one model at each number of components, and the tests of each against one fewer."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from mixtura.assessment.bootstrap import N_SEQUENTIAL_BOOTSTRAP, run_likelihood_ratio_test
from mixtura.assessment.refits import Refitter
from mixtura.assessment.subsample import draw_subsample
from mixtura.assessment.vuong import compute_chi_square_tail, compute_vuong_weights
from mixtura.distributions.base import Distribution
from mixtura.errors import InputError
from mixtura.inference.information import Information, compute_information
from mixtura.mixture.fitting import MixtureFit, fit_mixture
from mixtura.runtime import progress
from mixtura.runtime.arrays import Floats
from mixtura.runtime.blocks import Rows
from mixtura.schema.weighting import Weighting
from mixtura.search.grid import Candidate

MAX_EXCEEDANCES = 20  # so a test stops early only if p > 0.1
N_EXTRA_COMPONENTS = 2  # beyond a model's best, where the search chose the range

_MAX_REPEATED_SEARCHES = 3
_LOG_LIKELIHOOD_TOLERANCE = 0.01


@dataclass(frozen=True, eq=False)
class Enumerator:
    """Enumerates the models among which `fit` was selected, on its `rows` with its `distributions`."""

    fit: MixtureFit
    rows: Rows
    weighting: Weighting
    distributions: Sequence[Distribution]
    seed: int
    n_bootstrap: int = N_SEQUENTIAL_BOOTSTRAP

    def tabulate_models(self, all_models: bool, is_range_given: bool) -> pd.DataFrame:
        """A row for each K from 1, for the selected model and then for any others."""
        names = self._select_models(all_models)
        max_counts = {name: self._get_max_count(name, is_range_given) for name in names}
        records = []
        # The matrices are small, so BLAS threads would only wait for each other, and would change the last bits.
        with progress.stage("Enumerating", sum(max_counts.values())) as advance, threadpool_limits(1):
            for name, max_count in max_counts.items():
                for record in self._iterate_records(name, max_count):
                    records.append(record)
                    advance(1)
        return pd.DataFrame(records).drop(columns="icl")

    @cached_property
    def _ranking(self) -> list[Candidate]:
        """The selected candidate, and then the other fitted ones by the criterion."""
        summary = self.fit.summary
        fitted = (candidate for candidate in summary.candidates if not math.isnan(candidate.bic))
        return [summary.best, *sorted(fitted, key=lambda candidate: getattr(candidate, summary.criterion))]

    def _select_models(self, all_models: bool) -> list[str]:
        """A shrunken model has no VLMR test, so the best plain one follows it."""
        plain = [row for row in self._ranking if not _is_shrunken(row)]
        others = self.fit.summary.candidates if all_models else plain[:1]
        return list(dict.fromkeys(row.model for row in (self.fit.summary.best, *others)))

    def _get_max_count(self, name: str, is_range_given: bool) -> int:
        largest = max(candidate.n_components for candidate in self.fit.summary.candidates)
        best = next((candidate for candidate in self._ranking if candidate.model == name), self._ranking[0])
        return largest if is_range_given else min(largest, best.n_components + N_EXTRA_COMPONENTS)

    @cached_property
    def _fitted_rows(self) -> Rows:
        """`rows` with no weight on those that the fit left out."""
        outliers = self.fit.summary.outliers
        return self.rows.exclude(outliers) if len(outliers) else self.rows

    def _iterate_records(self, name: str, max_count: int) -> Iterator[dict[str, Any]]:
        null = null_information = None
        for count in range(1, max_count + 1):
            fit = self._fit_candidate(name, count)
            information = fit and self._compute_information(fit)
            record = (fit.summary.best if fit else self._make_failed_candidate(name, count))._asdict()
            record |= {"blrt_p": math.nan, "vlmr_p": math.nan, "n_bootstrap": 0, "bootstrap_rows": 0}
            record |= {key: getattr(fit.summary, key) if fit else 0 for key in ("n_best_starts", "n_starts")}
            if null and fit:
                record |= self._run_bootstrap_test(null)
                if null_information and information:
                    statistic = 2 * (fit.summary.best.log_likelihood - null.summary.best.log_likelihood)
                    record["vlmr_p"] = self._run_vuong_test(null_information, information, statistic)
            yield record
            null, null_information = fit, information

    def _make_failed_candidate(self, name: str, count: int) -> Candidate:
        """The row of the selection table, if that gives the reason."""
        rows = (
            row for row in self.fit.summary.candidates if row[:2] == (name, count) and math.isnan(row.bic)
        )
        return next(rows, Candidate(name, count, status="not fitted"))

    def _fit_candidate(self, name: str, count: int) -> MixtureFit | None:
        """The best of its searches, with the starts of all. They end once one is as good as the selection table."""
        known = (row.log_likelihood for row in self._ranking if row[:2] == (name, count))
        target = next(known, -math.inf) - _LOG_LIKELIHOOD_TOLERANCE
        fits = []
        for fit in self._iterate_searches(name, count):
            fits.append(fit)
            if fit.summary.best.log_likelihood >= target and (
                count == 1 or fit.summary.n_starts > 1 or fits[1:]
            ):
                break
        if not fits:
            return None
        best = min(fits, key=lambda fit: fit.summary.best.bic)  # unlike the likelihood, it includes any prior
        max_bic = best.summary.best.bic + 2 * _LOG_LIKELIHOOD_TOLERANCE
        summary = replace(
            best.summary,
            n_starts=sum(fit.summary.n_starts for fit in fits),
            n_best_starts=sum(fit.summary.n_best_starts for fit in fits if fit.summary.best.bic <= max_bic),
        )
        return replace(best, summary=summary)

    def _iterate_searches(self, name: str, count: int) -> Iterator[MixtureFit]:
        if self.fit.summary.best[:2] == (name, count):
            yield self.fit
        for index in range(_MAX_REPEATED_SEARCHES):
            try:
                with progress.listening(None):
                    fit = fit_mixture(
                        self.rows,
                        self.fit.model.schema,
                        self.distributions,
                        model_name=name,
                        n_components=count,
                        noise=bool(self.fit.model.noise),
                        row_weight=self.weighting.row_weight,
                        random_state=self.seed + index,
                    )
            except InputError:  # the rows are too few, or every start has collapsed
                return
            yield fit

    def _compute_information(self, fit: MixtureFit) -> Information | None:
        if _is_shrunken(fit.summary.best):
            return None
        try:
            return compute_information(fit.model, self._fitted_rows)
        except InputError:  # the model has too many parameters, or no unconstrained ones
            return None

    def _run_vuong_test(self, null: Information, alternative: Information, statistic: float) -> float:
        try:
            weights = compute_vuong_weights(null, alternative, self._fitted_rows, self.weighting.is_sampling)
        except InputError:  # a fit is no maximum
            return math.nan
        return compute_chi_square_tail(weights, statistic)

    def _run_bootstrap_test(self, null: MixtureFit) -> dict[str, Any]:
        model = null.model
        rng = np.random.default_rng([self.seed, model.n_components])
        sample = draw_subsample(
            self._fitted_rows, null.labels % (model.n_components + bool(model.noise)), rng
        )
        refitter = Refitter(model.make_refit_models(sample.values), model.n_components)
        tested = sample.drop_repetitions() if self.weighting.is_sampling else sample
        try:
            test = run_likelihood_ratio_test(model, refitter, tested, self.n_bootstrap, rng, MAX_EXCEEDANCES)
        except InputError:  # the smaller model collapses when it is refitted
            return {}
        return {
            "blrt_p": test.p_value,
            "n_bootstrap": len(test.replicates),
            "bootstrap_rows": len(tested.labels),
        }


def _is_shrunken(candidate: Candidate) -> bool:
    """Only under a prior is the number of parameters an effective one, and so fractional."""
    return not float(candidate.n_parameters).is_integer()


def compute_average_posteriors(probabilities: Floats, weights: Floats | None) -> Floats:
    """K×K: the mean of the rows of `probabilities` (n×K) that are assigned to each cluster."""
    labels = probabilities.argmax(1)
    weighted = probabilities if weights is None else probabilities * weights[:, None]
    totals = np.array([weighted[labels == label].sum(0) for label in range(probabilities.shape[1])])
    with np.errstate(invalid="ignore"):  # a cluster may have no rows
        return totals / totals.sum(1, keepdims=True)
