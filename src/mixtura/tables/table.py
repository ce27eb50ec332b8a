"""`ResultTable`: the numbers of a table, and how they are displayed."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

lazy import pandas as pd

from mixtura.tables.formats import COUNT

# An alias is evaluated lazily, whereas a field's annotation would import pandas.
type _DataFrame = pd.DataFrame


class ClusterNumber(str):
    """A cluster's default name, such as "1". The type distinguishes it from a column or category of that name."""

    __slots__ = ()


class DisplayColumn(NamedTuple):
    """How a column of `ResultTable.data` is displayed.

    `spec` is the format specification of its numbers, or `COUNT`; text is displayed as it is. `paired_with` is the key
    of a second column that shares each cell through `template`, such as a standard deviation or an upper bound.
    """

    heading: str
    spec: str = COUNT
    paired_with: str | None = None
    template: str = "{} ({})"


@dataclass(frozen=True, eq=False)
class ResultTable:
    """A table of results. It holds numbers, which each output formats.

    Attributes
    ----------
    name : str
        The key in `Analysis.tables`.
    title : str
    data : DataFrame
    columns : mapping of str to DisplayColumn
        The columns of `data` to display, in order.
    caption : str
    index_heading : str or None
        If not None, the index of `data` is displayed as the first column, under this heading.
    row_specs : sequence of str or None
        A format specification for each row, which overrides those of the columns other than "cluster"
        and p-values.
    marked_row : int or None
        The position of a row to highlight.
    row_groups : sequence of str or None
        For each row, a heading under which documents list it. They drop the prefix "{heading}: " from its name.
    """

    name: str
    title: str
    data: _DataFrame
    columns: Mapping[str, DisplayColumn]
    caption: str = ""
    index_heading: str | None = None
    row_specs: Sequence[str] | None = None
    marked_row: int | None = None
    row_groups: Sequence[str] | None = None

    @classmethod
    def from_matrix(
        cls,
        name: str,
        title: str,
        values: Any,
        row_names: Sequence[Any],
        column_names: Sequence[str],
        *,
        spec: str = COUNT,
        caption: str = "",
        index_heading: str = "",
    ) -> ResultTable:
        """A table with named rows and columns, and one format for all cells."""
        data = pd.DataFrame(values, index=list(row_names), columns=list(column_names))
        if any(isinstance(row_name, ClusterNumber) for row_name in row_names):
            data.index.name = "cluster"
            index_heading = index_heading or "Cluster"
        return cls(
            name,
            title,
            data,
            {key: DisplayColumn(key, spec) for key in column_names},
            caption,
            index_heading,
        )

    @classmethod
    def from_matrix_pair(
        cls,
        name: str,
        title: str,
        matrices: Mapping[str, Any],
        row_names: Sequence[str],
        column_names: Sequence[str],
        *,
        row_specs: Sequence[str],
        template: str = "{} ({})",
        caption: str = "",
        index_heading: str = "",
    ) -> ResultTable:
        """A table that displays two `matrices` in one grid. Its data columns are named `{matrix}_{column}`."""
        data = pd.DataFrame(
            {
                f"{prefix}_{column}": matrix[:, index]
                for index, column in enumerate(column_names)
                for prefix, matrix in matrices.items()
            },
            index=list(row_names),
        )
        first, second = matrices
        columns = {
            f"{first}_{column}": DisplayColumn(column, paired_with=f"{second}_{column}", template=template)
            for column in column_names
        }
        return cls(name, title, data, columns, caption, index_heading, row_specs)

    def to_records(self) -> list[dict[str, Any]]:
        """A dictionary for each row, for JSON. A named index is included."""
        data = self.data if self.data.index.name is None else self.data.reset_index()
        return data.to_dict("records")
