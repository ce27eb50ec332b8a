"""What defines a study: a grid of mixtures or a directory of tables, the methods, and the number of replicates."""

import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import product
from typing import Any

import pandas as pd

from mixtura.errors import InputError
from mixtura.io.files import FilePath
from mixtura.runtime.arrays import as_count
from mixtura.study.design import Cell, Replicate, validate_grid
from mixtura.study.methods import validate_methods
from mixtura.study.tables import TableCell, TableDirectory, read_table_directory

MAX_RESULT_ROWS = 5_000_000  # the results are held in memory, at about a kilobyte a row


@dataclass(frozen=True, eq=False)
class Published:
    """Medians from the literature, to compare with those of a study.

    Parameters
    ----------
    table : DataFrame
        A column for each varying parameter, and one for the study's response.
    method : str
        The name of the study's method that the medians correspond to.
    source : str
        The citation shown in the report.
    """

    table: pd.DataFrame
    method: str
    source: str


@dataclass(frozen=True, eq=False, repr=False)
class StudySpecification:
    """The validated parameters of a `Study`, and the data that they generate."""

    grid: Mapping[str, Any] = field(default_factory=dict)
    methods: Any = None
    replicates: int = 100
    seed: int = 0
    title: str = ""
    response: str = "ari"
    published: Published | None = None
    tables: FilePath | None = None
    truth: str = "truth"

    def __post_init__(self) -> None:
        set_field = partial(object.__setattr__, self)
        if self.tables is None:
            if self.truth != "truth":
                raise InputError(
                    f"truth={self.truth!r} names a column of tables, but the study has no tables."
                )
            set_field("grid", validate_grid(self.grid))
            set_field("title", self.title or "Simulation study")
        else:
            set_field("grid", {"table": self._table_directory.select_names(self.grid)})
            set_field("title", self.title or "Study of labelled tables")
        set_field("methods", validate_methods(self.methods))
        set_field("replicates", as_count(self.replicates, "replicates"))
        set_field("seed", as_count(self.seed, "seed", minimum=0))
        if self.response not in ("ari", "misclassification"):
            raise InputError(f'response must be "ari" or "misclassification", not {self.response!r}.')
        row_count = math.prod(map(len, self.grid.values())) * self.replicates * len(self.methods)
        if row_count > MAX_RESULT_ROWS:
            raise InputError(
                f"The study has {row_count:,} results, and the limit is {MAX_RESULT_ROWS:,}. Split its grid."
            )
        if self.published is not None:
            if self.tables is not None:
                raise InputError("published applies to a grid of mixtures, and cannot be used with tables.")
            if self.published.method not in self.methods:
                raise InputError(f"published.method is {self.published.method!r}, which is not in methods.")
            columns = set(self.published.table)
            required = {*self.varying, self.response}
            if not required <= columns <= {*self.grid, self.response} or len(columns) < 2:
                raise InputError(f"published.table must have the columns {', '.join(sorted(required))}.")

    @cached_property
    def _table_directory(self) -> TableDirectory:
        if not isinstance(self.tables, str | os.PathLike) or not isinstance(self.truth, str):
            raise InputError(
                f"tables must be a directory's path and truth a column's name, not {self.tables!r} and {self.truth!r}."
            )
        return read_table_directory(self.tables, self.truth)

    @property
    def table_cells(self) -> list[TableCell]:
        """The selected tables; empty in a simulation study."""
        return [self._table_directory.cells[name] for name in self.grid.get("table", ())]

    @property
    def table_notes(self) -> list[str]:
        """The skipped files, and what was assumed or left out in each selected table."""
        if self.tables is None:
            return []
        return [*self._table_directory.notes, *(note for cell in self.table_cells for note in cell.notes)]

    @cached_property
    def cells(self) -> Sequence[Cell | TableCell]:
        """Every combination of the grid's values, or every selected table."""
        if self.tables is not None:
            return self.table_cells
        return [Cell(dict(zip(self.grid, values, strict=True))) for values in product(*self.grid.values())]

    @property
    def varying(self) -> list[str]:
        """The parameters with more than one value."""
        return [name for name, values in self.grid.items() if len(values) > 1]

    def replicate(self, number: int, **cell: Any) -> Replicate:
        """Generate the data of one row of the results.

        Parameters
        ----------
        number : int
            The row's `replicate`, from 0.
        **cell
            A value for each parameter that varies, or the name of a `table`.

        Returns
        -------
        Replicate
        """
        if missing := [name for name in self.varying if name not in cell]:
            raise InputError(f"The cell needs a value of {' and '.join(missing)}.")
        index = as_count(number, "number", minimum=0)
        if self.tables is not None:
            requested = {name: [value] for name, value in cell.items()}
            (table_name,) = self._table_directory.select_names({**self.grid, **requested})
            return self._table_directory.cells[table_name].draw_replicate(self.seed, index)
        selected = validate_grid({**self.grid, **{name: [value] for name, value in cell.items()}})
        parameters = {name: value for name, (value,) in selected.items()}
        for name, value in parameters.items():
            if value not in self.grid.get(name, ()):
                raise InputError(f"The grid has no cell with {name} = {value}.")
        return Cell(parameters).draw_replicate(self.seed, index)

    @property
    def size_description(self) -> str:
        noun = "cells" if self.tables is None else "tables"
        return f"{len(self.cells)} {noun} × {self.replicates} replicates"

    def __repr__(self) -> str:
        methods = ", ".join(self.methods)
        return f"Study({self.title!r}: {self.size_description} of {methods})"
