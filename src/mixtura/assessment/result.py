"""`Assessment`: how far a partition can be trusted."""

from dataclasses import asdict, replace
from html import escape
from typing import Any, Self

lazy import pandas as pd

from mixtura.assessment.findings import Findings
from mixtura.assessment.verdict import format_verdict
from mixtura.schema.weighting import Weighting, format_effective_size


class Assessment(Findings):
    """The result of `assess`: its `Findings`, as attributes, sentences and a table."""

    def with_weighting(self, weighting: Weighting | None) -> Self:
        """The same findings, with sentences that count rows and state the effective sample size."""
        notes = (format_effective_size(weighting),) if weighting and weighting.is_sampling else ()
        return replace(self, weighting=weighting, notes=(*notes, *self.notes))

    def verdict(self, first: int = 0) -> list[str]:
        """The findings in plain sentences, with clusters and groups numbered from `first`."""
        return format_verdict(self, first)

    def table(self, first: int = 0) -> pd.DataFrame:
        """A row for each cluster."""
        return pd.DataFrame(self._make_columns(first)).astype({"neighbour": "Int64"})

    def to_dict(self, first: int = 0) -> dict[str, Any]:
        """Everything, as numbers, arrays and text."""
        columns, test = self._make_columns(first), self.test
        return {
            "verdict": self.verdict(first),
            "expected_misclassification": self.misclassification,
            "interval": self.interval,
            "n_groups": self.n_groups,
            "groups": columns["group"],
            "group_misclassification": self.group_misclassification,
            "group_interval": self.group_interval,
            "clusters": [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)],
            **({} if self.noise_size is None else {"noise_size": self.noise_size}),
            "confusion": self.confusion,
            "assessed_rows": self.assessed_rows,
            "test": test
            and {"statistic": test.statistic, "p_value": test.p_value, "n_replicates": len(test.replicates)},
            "intervals": self.intervals and asdict(self.intervals),
        }

    def _make_columns(self, first: int) -> dict[str, list[Any]]:
        return {
            "cluster": list(range(first, first + len(self.sizes))),
            "group": (self.groups + first).tolist(),
            "size": self.sizes.tolist(),
            "misassigned": self.misassigned.tolist(),
            "stability": self.stability.tolist(),
            "neighbour": [None if other < 0 else other + first for other in self.neighbours.tolist()],
            "overlap": self.overlap.pairwise.max(1).tolist(),
        }

    def __repr__(self) -> str:
        table = self.table().to_string(index=False, formatters=_FORMATS, max_rows=30)
        return "\n".join([*self.verdict(), "", table])

    def _repr_html_(self) -> str:
        table = self.table().to_html(index=False, formatters=_FORMATS, max_rows=30)
        return f"<p>{'<br>'.join(map(escape, self.verdict()))}</p>{table}"


_FORMATS = {
    "size": "{:,.0f}".format,
    "misassigned": "{:.1%}".format,
    "stability": "{:.2f}".format,
    "overlap": "{:.2g}".format,
}
