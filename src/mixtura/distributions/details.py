"""What a fitted distribution adds to a report, beyond the means and category probabilities that all of them have."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from mixtura.runtime.arrays import Floats
from mixtura.runtime.blocks import Rows
from mixtura.schema.schema import Column
from mixtura.tables.table import ResultTable


class ReportContext(NamedTuple):
    """A distribution's `columns`, and the `names` and `weights` of the components.

    rows, score_samples: the encoded rows and their log-density, if the distribution is the mixture's only one.
    """

    columns: Sequence[Column]
    names: Sequence[str]
    weights: Floats
    rows: Rows | None
    score_samples: Callable[[Rows], Floats]

    @property
    def column_names(self) -> list[str]:
        return [column.name or column.label for column in self.columns]


class Details(NamedTuple):
    """Further `tables`, keys of the JSON, and `sentences` for the methods paragraph."""

    tables: Sequence[ResultTable] = ()
    json_fields: Mapping[str, Any] = frozendict()
    sentences: Sequence[str] = ()
