"""The candidates that a method compared, and the one that it selected."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import pandas as pd

from mixtura.mixture.summary import FitSummary
from mixtura.tables.formats import COUNT, BoundedSpec, format_range
from mixtura.tables.table import DisplayColumn, ResultTable


class SelectionColumn(NamedTuple):
    """How a column of a selection table is displayed. `better` is -1 for lower, 1 for higher, and 0 for neither."""

    title: str
    spec: str = COUNT
    better: int = 0

    def to_column(self) -> DisplayColumn:
        return DisplayColumn(self.title + ("", " ↑", " ↓")[self.better], self.spec)


SELECTION_COLUMNS = {
    "model": SelectionColumn("Model"),
    "n_components": SelectionColumn("K"),
    "n_clusters": SelectionColumn("K"),
    "log_likelihood": SelectionColumn("Log-likelihood", ",.2f", 1),
    "n_parameters": SelectionColumn("Parameters"),
    "aic": SelectionColumn("AIC", ",.1f", -1),
    "bic": SelectionColumn("BIC", ",.1f", -1),
    "sabic": SelectionColumn("SABIC", ",.1f", -1),
    "icl": SelectionColumn("ICL", ",.1f", -1),
    "entropy": SelectionColumn("Entropy", BoundedSpec(".3f"), 1),
    "smallest": SelectionColumn("Smallest", ".1%"),
    "explained": SelectionColumn("Variance explained", ".1%", 1),
    "gap": SelectionColumn("Gap", ".3f", 1),
    "gap_error": SelectionColumn("Its error", ".3f"),
    "silhouette": SelectionColumn("Silhouette", BoundedSpec(".3f"), 1),
    "height": SelectionColumn("Next merge", ".4g"),
    "ratio": SelectionColumn("Ratio to the last", ".2f", 1),
    "source": SelectionColumn("Found by"),
    "agreement": SelectionColumn("Agreement", BoundedSpec(".2f"), 1),
    "support": SelectionColumn("BIC support", BoundedSpec(".2f"), 1),
    "separation": SelectionColumn("Separation", ".2f", 1),
    "score": SelectionColumn("Score", ".2f", 1),
    "status": SelectionColumn("Status"),
}


@dataclass(frozen=True, eq=False)
class Selection:
    """A `table` with a row for each candidate, the deciding column, the selected row, and the `rule` in words."""

    table: pd.DataFrame
    criterion: str
    selected_index: int
    rule: str

    @classmethod
    def from_summary(cls, summary: FitSummary) -> Selection:
        keys = [(candidate.model, candidate.n_components) for candidate in summary.candidates]
        index = keys.index((summary.best.model, summary.best.n_components))
        table = summary.make_table()
        if len(table) == 1 and len(summary.sizes) < summary.best.n_components:  # K counts clusters
            table = table.rename(columns={"n_components": "n_clusters"}).assign(n_clusters=len(summary.sizes))
        return cls(table, summary.criterion, index, summary.format_rule())

    @property
    def counts(self) -> pd.Series:
        """Each candidate's number of clusters."""
        return self.table["n_components" if "n_components" in self.table else "n_clusters"]

    @property
    def ranked(self) -> pd.Index:
        """The indices of the fitted candidates: the selected one, and then the others from best to worst."""
        # Rounding makes equivalent models tie.
        scores = -SELECTION_COLUMNS[self.criterion].better * self.table[self.criterion].round(6)
        others = scores.drop(self.selected_index).dropna().sort_values(kind="stable")
        return pd.Index([self.selected_index, *others.index])

    def tabulate_best(self, max_rows: int, omit: tuple[str, ...] = ()) -> ResultTable:
        """The best candidates or, if all have one model, those around the selected one. `omit` names columns."""
        omit = tuple(name for name in omit if name != self.criterion)
        if self.counts.is_unique:
            start = max(0, min(self.selected_index - max_rows // 2, len(self.table) - max_rows))
            rows = self.table.index[start : start + max_rows]
            return self._tabulate(f"Candidates: K = {format_range(self.counts)}", rows, omit)
        title = (
            f"The best of {len(self.table)} candidates" if len(self.table) > max_rows else "The candidates"
        )
        # With one component, many covariance models are equivalent.
        is_duplicate = (
            self.table.loc[self.ranked, ["n_components", "n_parameters", "bic"]].round(4).duplicated()
        )
        return self._tabulate(title, self.ranked[~is_duplicate][:max_rows], omit)

    def tabulate_best_by_count(self) -> ResultTable:
        """The best candidate for each number of clusters."""
        if self.counts.is_unique:
            return self.tabulate_all()
        rows = self.counts[self.ranked].drop_duplicates().sort_values().index
        return self._tabulate("The best model for each number of clusters", rows)

    def tabulate_all(self) -> ResultTable:
        return self._tabulate("The candidates" if len(self.table) > 1 else "The model", self.table.index)

    def to_json(self) -> dict[str, Any]:
        return {"criterion": self.criterion, "rule": self.rule, "selection": self.tabulate_all().to_records()}

    def _tabulate(self, title: str, rows: pd.Index, omit: tuple[str, ...] = ()) -> ResultTable:
        data = self.table.loc[rows]
        if "status" in data and (data["status"] == "ok").all():
            omit = (*omit, "status")
        columns = {
            name: column.to_column()
            for name, column in SELECTION_COLUMNS.items()
            if name in data and name not in omit
        }
        caption = ""
        if "status" in columns and (data["status"] == "unconfirmed").any():
            caption = "Unconfirmed: converged, but not verified to be the best optimum of that candidate."
        return ResultTable(
            "selection", title, data, columns, caption, marked_row=rows.get_loc(self.selected_index)
        )
