"""A study's results: a row per method and replicate, its summaries, and paired comparisons."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from mixtura.errors import InputError
from mixtura.runtime.arrays import Floats
from mixtura.study.specification import StudySpecification
from mixtura.study.trial import OVERLAPS, SCORES, Record
lazy from mixtura.study.model_choice import ModelChoice, compare_models
lazy from mixtura.study.regression import Regression, regress

_TAIL_PROBABILITY = 0.025  # on each side of a 95% interval


def compute_median_interval(values: Floats) -> tuple[float, float]:
    """The order statistics that cover the median with a probability of at least 95%, whatever the distribution.

    The number of values below the median is binomial (n, 1/2). Fewer than 6 values give no such interval.
    """
    ordered = np.sort(values[~np.isnan(values)])
    rank = np.count_nonzero(
        special.bdtr(np.arange(len(ordered) // 2), len(ordered), 0.5) <= _TAIL_PROBABILITY
    )
    return (ordered[rank - 1], ordered[-rank]) if rank else (np.nan, np.nan)


def _summarize_differences(differences: Floats) -> dict[str, Any]:
    """The mean difference with Student's interval, and the sign test."""
    observed = differences[~np.isnan(differences)]
    n = len(observed)
    higher = int((observed > 0).sum())
    lower = int((observed < 0).sum())
    mean = observed.mean() if n else np.nan
    margin = (
        special.stdtrit(n - 1, 1 - _TAIL_PROBABILITY) * observed.std(ddof=1) / np.sqrt(n) if n > 1 else np.nan
    )
    return {
        "pairs": n,
        "failures": len(differences) - n,
        "difference": mean,
        "low": mean - margin,
        "high": mean + margin,
        "higher": higher,
        "lower": lower,
        "p_value": min(1, 2 * special.bdtr(min(higher, lower), higher + lower, 0.5)) if n else np.nan,
    }


@dataclass(frozen=True, eq=False, repr=False)
class Results:
    """`table` has a row per method, grid cell and replicate, in that order."""

    study: StudySpecification
    table: pd.DataFrame

    @classmethod
    def from_records(cls, study: StudySpecification, records: Mapping[tuple[str, int], Record]) -> Results:
        indices = range(study.replicates)
        ordered = [records[cell.key, index] for cell in study.cells for index in indices]
        cells = pd.DataFrame([cell.parameters for cell in study.cells])
        shared = cells.loc[cells.index.repeat(study.replicates)].reset_index(drop=True)
        shared["replicate"] = np.tile(indices, len(cells))
        if study.tables is None:
            shared[list(OVERLAPS)] = np.array([record["overlap"] or [np.nan, np.nan] for record in ordered])
        outcomes = pd.DataFrame([record["methods"][name] for name in study.methods for record in ordered])
        extras = sorted(set(outcomes) - {*SCORES, "failure"})
        outcomes = outcomes.reindex(columns=[*SCORES, *extras, "failure"])
        table = pd.concat([shared] * len(study.methods), ignore_index=True)
        table.insert(0, "method", np.repeat(list(study.methods), len(shared)))
        return cls(study, table.join(outcomes.astype({"n_clusters": "Int64", "failure": "str"})))

    @property
    def measures(self) -> list[str]:
        """The scores, and the further results that methods returned."""
        return list(self.table.loc[:, SCORES[0] :].columns.drop("failure"))

    def _get_measure(self, measure: str) -> Floats:
        """A column as methods × cells × replicates."""
        if measure not in (*self.measures, *self.table.columns.intersection(OVERLAPS)):
            raise InputError(f"There is no result {measure!r}. Choose from {', '.join(self.measures)}.")
        values = self.table[measure].to_numpy(float, na_value=np.nan)
        return values.reshape(len(self.study.methods), -1, self.study.replicates)

    def _get_method_index(self, method: str) -> int:
        if method not in self.study.methods:
            raise InputError(f"There is no method {method!r}. Choose from {', '.join(self.study.methods)}.")
        return list(self.study.methods).index(method)

    @cached_property
    def _summary(self) -> pd.DataFrame:
        table = self.table
        n = self.study.replicates
        groups = np.arange(len(table)) // n
        summary = table.loc[::n, ["method", *self.study.cells[0].parameters]].reset_index(drop=True)
        columns = {"replicates": n, "failures": table["failure"].notna().groupby(groups).sum()}
        for measure in self.measures:
            values = self._get_measure(measure).reshape(-1, n)
            grouped = pd.Series(values.ravel()).groupby(groups)
            low, high = np.transpose([compute_median_interval(row) for row in values])
            columns[f"median_{measure}"] = grouped.median()
            columns |= {f"{measure}_low": low, f"{measure}_high": high, f"mean_{measure}": grouped.mean()}
        columns["true_k"] = (
            (table["n_clusters"] == table["n_components"]).fillna(False).groupby(groups).mean()
        )
        return summary.join(pd.DataFrame(columns).astype({"true_k": float}))

    def summary(self) -> pd.DataFrame:
        """A row per method and cell: each measure's median with its 95% Monte Carlo interval, and its mean.

        These are over the replicates that did not fail; `failures` counts the others. `true_k` is the share
        of all replicates in which the method found the true number of clusters.
        """
        return self._summary.copy()

    def overall(self) -> pd.DataFrame:
        """A row per method, over the whole grid."""
        by_method = self.table.groupby("method", sort=False)
        overall = by_method.agg(
            runs=("replicate", "size"),
            failures=("failure", "count"),
            mean_ari=("ari", "mean"),
            mean_misclassification=("misclassification", "mean"),
            median_seconds=("seconds", "median"),
        )
        overall.insert(4, "true_k", self._summary.groupby("method")["true_k"].mean())
        return overall.reset_index()

    def failures(self) -> pd.DataFrame:
        """How often each method failed with each message, the most frequent first."""
        return self.table.value_counts(["method", "failure"]).reset_index()

    def notes(self) -> list[str]:
        """The notes on the tables, and for each method with failures their count and the most frequent message."""
        runs = len(self.table) // len(self.study.methods)
        notes = self.study.table_notes
        for method, rows in self.table.dropna(subset="failure").groupby("method", sort=False):
            location = "" if self.study.tables is None else f" (on {', '.join(rows['table'].unique())})"
            notes.append(
                f"{method} failed in {len(rows):,} of {runs:,} replicates{location}, and its medians are of the "
                f"others. The most frequent failure: {rows['failure'].value_counts().index[0]}"
            )
        return notes

    def compare(self, *methods: str, measure: str | None = None, by_cell: bool = False) -> pd.DataFrame:
        """Compare each pair of methods on the same replicates.

        Parameters
        ----------
        *methods : str
            By default, all methods.
        measure : str, optional
            A column of the results; by default, the study's response.
        by_cell : bool, default False
            Compare within each cell, not over the whole grid.

        Returns
        -------
        DataFrame
            `difference` is the mean of `method` minus `other`, with the 95% interval `low` to `high`. `higher` and
            `lower` count the replicates on each side, and `p_value` is their sign test. `failures` counts the
            pairs in which either method has no value. Over several labelled tables, a pair is one table's mean
            difference, since replicates of a table share their rows and are not independent.
        """
        names = methods or tuple(self.study.methods)
        if len(names) < 2:
            raise InputError("A comparison needs two methods.")
        values = self._get_measure(measure or self.study.response)
        cells = [cell.parameters for cell in self.study.cells] if by_cell else [{}]
        rows = []
        for method, other in combinations(names, 2):
            differences = values[self._get_method_index(method)] - values[self._get_method_index(other)]
            if self.study.tables is not None and not by_cell:
                differences = pd.DataFrame(differences).mean(axis=1).to_numpy()
            for cell, cell_differences in zip(cells, differences.reshape(len(cells), -1), strict=True):
                rows.append(
                    {"method": method, "other": other, **cell, **_summarize_differences(cell_differences)}
                )
        return pd.DataFrame(rows)

    def medians(self, measure: str | None = None, method: str | None = None) -> pd.DataFrame:
        """One method's median in each cell.

        Parameters
        ----------
        measure : str, optional
            A column of the results; by default, the study's response.
        method : str, optional
            By default, the first method.

        Returns
        -------
        DataFrame
            The grid's parameters and the median, for the cells that have one.
        """
        measure = measure or self.study.response
        method = method or next(iter(self.study.methods))
        medians = pd.DataFrame(self._get_measure(measure)[self._get_method_index(method)]).median(axis=1)
        cells = pd.DataFrame([cell.parameters for cell in self.study.cells])
        return cells.join(medians.rename(measure)).dropna(subset=measure).reset_index(drop=True)

    def regress(
        self,
        measure: str | None = None,
        method: str | None = None,
        model: str = "second-order",
        predictors: Sequence[str] | None = None,
    ) -> Regression:
        """Regress the `medians` on the grid's parameters.

        Parameters
        ----------
        measure : str, optional
            A column of the results; by default, the study's response.
        method : str, optional
            By default, the first method.
        model : str, default "second-order"
            As in `mixtura.study.regress`.
        predictors : sequence of str, optional
            By default, the parameters that vary.

        Returns
        -------
        Regression
        """
        medians = self.medians(measure, method)
        return regress(medians, medians.columns[-1], predictors or self._select_predictors(medians), model)

    def compare_models(self, measure: str | None = None, method: str | None = None) -> ModelChoice:
        """Fit and prune all four regressions of the `medians`, and rank them by leave-one-out error.

        Parameters
        ----------
        measure : str, optional
            A column of the results; by default, the study's response.
        method : str, optional
            By default, the first method.

        Returns
        -------
        ModelChoice
        """
        medians = self.medians(measure, method)
        return compare_models(medians, medians.columns[-1], self._select_predictors(medians))

    def _select_predictors(self, medians: pd.DataFrame) -> list[str]:
        if self.study.tables is not None:
            raise InputError("A study of tables has no default predictors. Pass predictors to regress.")
        return [name for name in self.study.varying if medians[name].nunique(dropna=False) > 1]

    def compare_published(self) -> pd.DataFrame:
        """The cells of the published table, with `published`, this study's `median`, its interval and the `gap`."""
        published = self.study.published
        response = self.study.response
        if published is None:
            raise InputError("This study has no published table.")
        summary = self._summary[self._summary["method"] == published.method]
        names = {f"median_{response}": "median", f"{response}_low": "low", f"{response}_high": "high"}
        comparison = summary.rename(columns=names).merge(
            published.table.rename(columns={response: "published"})
        )
        comparison["gap"] = comparison["median"] - comparison["published"]
        return comparison[[*self.study.varying, "published", *names.values(), "gap"]]

    def __repr__(self) -> str:
        return f"{self.study!r}\n{self.overall().to_string(index=False, float_format='{:.4g}'.format)}"

    def _repr_html_(self) -> str:
        return self.overall().to_html(index=False, float_format="{:.4g}".format)
