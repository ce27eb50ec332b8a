"""Labelled tables as the cells of a study."""

import hashlib
import json
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from mixtura.difficulty.sampling import OUTLIER
from mixtura.errors import InputError
from mixtura.io.files import FilePath
from mixtura.io.table import read_file
from mixtura.runtime.arrays import Floats, Integers
from mixtura.schema.exclusions import infer_role
from mixtura.schema.missing_codes import find_suspected_columns
from mixtura.schema.names import find_name, format_list
from mixtura.schema.schema import Exclusion, Kind
from mixtura.schema.table import Table
from mixtura.study.design import Replicate, create_generator


@dataclass(frozen=True, eq=False)
class TableCell:
    """One labelled table. It holds the rows, so a worker needs no access to the file.

    `features` has float and categorical columns. `y` counts classes from 0, and is `OUTLIER` where missing.
    """

    name: str
    features: pd.DataFrame
    y: Integers
    notes: tuple[str, ...]

    @cached_property
    def parameters(self) -> Mapping[str, Any]:
        return {
            "table": self.name,
            "n_samples": len(self.y),
            "n_features": self.features.shape[1],
            "n_components": int(self.y.max()) + 1,
        }

    @cached_property
    def key(self) -> str:
        """A hash of the name, so the seeds do not depend on the directory or on its other tables."""
        return hashlib.sha256(json.dumps({"table": self.name}).encode()).hexdigest()[:16]

    def compute_digest(self) -> str:
        """A hash of the parsed names, values and classes, so it does not depend on the file's format."""
        digest = hashlib.sha256(self.y.astype("<i8").tobytes())
        for name, column in self.features.items():
            categories = []
            if column.dtype == "category":
                categories = list(column.cat.categories)
                column = column.cat.codes
            digest.update(json.dumps([name, categories]).encode())
            # NaN has many bit patterns, and infinity is never a value.
            digest.update(column.fillna(np.inf).to_numpy("<f8").tobytes())
        return digest.hexdigest()[:16]

    def draw_replicate(self, seed: int, index: int) -> Replicate:
        """The whole table with the seed of replicate `index`. `X` is an array unless a column is categorical."""
        random_state = int(create_generator(seed, self.key, index).integers(2**31))
        X: Floats | pd.DataFrame
        if self.features.select_dtypes("category").empty:
            X = np.array(self.features, dtype=float, order="C")
        else:
            X = self.features.copy()
        return Replicate(None, X, self.y.copy(), random_state)


@dataclass(frozen=True, eq=False)
class TableDirectory:
    """The labelled tables of a directory by name, and a note on each skipped file."""

    cells: Mapping[str, TableCell]
    notes: tuple[str, ...]

    def select_names(self, grid: Any) -> tuple[str, ...]:
        """The tables that `grid` lists under "table"; all of them if it is empty."""
        if not grid:
            return tuple(self.cells)
        if not isinstance(grid, Mapping) or set(grid) != {"table"}:
            raise InputError(
                'With tables, the only parameter of grid is "table", which selects tables by name.'
            )
        names = tuple(map(str, np.atleast_1d(grid["table"])))
        if unknown := [name for name in names if name not in self.cells]:
            raise InputError(f"There is no table {unknown[0]!r}. Choose from {', '.join(self.cells)}.")
        if not names or len(set(names)) < len(names):
            raise InputError(f"table must have at least one value, and no duplicates, not {list(names)}.")
        return names


def read_table_directory(directory: FilePath, truth: str) -> TableDirectory:
    """Read each file that has the column `truth`. Notes go into reports, so they have file names and no paths."""
    root = Path(directory).expanduser()
    if not root.is_dir():
        raise InputError(f"tables must be a directory, and {directory} is not one.")
    cells = {}
    notes = []
    for path in sorted(root.iterdir()):
        if path.name.startswith(".") or not (path.is_file() or path.suffix == ".parquet"):
            continue
        try:
            table = read_file(path)
        except InputError as error:
            reason = str(error).replace(str(path), path.name)
            notes.append(f"Skipped {path.name}, which cannot be read as a table. {reason}")
            continue
        if (truth_name := find_name(truth, table.names)) is None:
            notes.append(f"Skipped {path.name}, which has no column {truth!r}.")
        elif table.data[truth_name].isna().all():
            notes.append(f"Skipped {path.name}, whose column {truth_name!r} is empty.")
        else:
            try:
                cells[path] = _build_cell(path.name, table, truth_name)
            except InputError as error:
                raise InputError(f"Cannot use the table {path.name}. {error}") from error
    if not cells:
        problem = f"{directory} has no table with known classes in a column {truth!r}."
        raise InputError(" ".join([problem, "Name the column with truth (--truth).", *notes[:3]]))
    stem_counts = Counter(path.stem for path in cells)
    named = [
        replace(cell, name=path.stem) if stem_counts[path.stem] == 1 else cell for path, cell in cells.items()
    ]
    if len({cell.name for cell in named}) < len(named):  # a.csv.gz beside a.csv and a.tsv
        named = list(cells.values())
    return TableDirectory({cell.name: cell for cell in named}, tuple(notes))


def _build_cell(file_name: str, table: Table, truth_name: str) -> TableCell:
    notes = list(table.notes)
    columns: dict[str, Any] = {}
    for name in table.names:
        if name == truth_name:
            continue
        role = infer_role(table, name)
        if isinstance(role, Exclusion):  # in a file sorted by class, a row number would reveal the classes
            notes.append(f"Column {name!r} is left out: it is {role}.")
        elif role is Kind.MEASUREMENT or table.is_numeric(name):
            columns[name] = table.get_numbers(name)
        else:
            columns[name] = pd.Categorical(table.data[name])
    if not columns:
        raise InputError(" ".join(["No column is left to cluster.", *notes]))
    if suspected := find_suspected_columns(table, [name for name in columns if table.is_numeric(name)]):
        notes.append(f"Suspected missing codes are used as values in {format_list(list(suspected))}.")
    codes, _ = pd.factorize(table.data[truth_name], sort=True)
    if missing_count := np.count_nonzero(codes < 0):
        notes.append(
            f"{truth_name!r} is missing in {missing_count:,} of {len(codes):,} rows, "
            "which are clustered but not scored."
        )
    y = np.where(codes < 0, OUTLIER, codes)
    return TableCell(file_name, pd.DataFrame(columns), y, tuple(f"{file_name}: {note}" for note in notes))
