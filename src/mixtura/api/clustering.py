"""`cluster`: from a table and options to an `Analysis`."""

import inspect
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import fields
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from mixtura.analysis.option_types import COLUMNS, format_flag, parse_options
from mixtura.analysis.options import OPTION_GROUPS, ColumnOptions, FileOptions, Options
from mixtura.analysis.preparation import can_stream, prepare_inputs
from mixtura.analysis.result import AnalysisResult
from mixtura.analysis.run import run_analysis
from mixtura.api.analysis import Analysis
from mixtura.api.reading import convert_to_frame, open_table
from mixtura.api.writers import Invocation, check_output_directory
from mixtura.errors import InputError
from mixtura.io.files import FilePath, format_shared_path
from mixtura.runtime.seeds import Seed
from mixtura.runtime.sources import is_path
from mixtura.schema.names import deduplicate_names, format_suggestion

_OPTIONS = {option.name: option for group in OPTION_GROUPS for option in fields(group)}
_PER_ROW_OPTIONS = ("weights", "truth")


def cluster(table: Any, *, random_state: Seed = 0, out: FilePath | None = None, **options: Any) -> Analysis:
    """Find the clusters in a table, and estimate how far they can be trusted. This is `mixtura fit`.

    Parameters
    ----------
    table : path, DataFrame of any library, or array
        All get the same column checks. An array's columns are named 0, 1, ... The result keeps a view of a
        numeric array above 10 MB, so its tables, plots and files raise InputError once the array is modified.
    random_state : int, Generator or None
        The same as `seed`. None draws a new seed, which the result records.
    out : path, optional
        A directory to `save` the result in.
    **options
        Each option of `mixtura fit`, with underscores for hyphens. `mixtura fit --help` describes them.

        - `k`, `factors`: 3, `range(1, 6)`, `[2, 4]` or "1-5".
        - `columns`, `ignore`, `measurements`, `items`, `counts`, `censored`, `ordinal`, `model`, `missing`:
          one value or a list.
        - `covariates`, `outcomes`: one column or a list. `reference`: a cluster's name, or its number from 1.
        - `names`: a list with a name for each cluster.
        - `weights`, `truth`: a column's name or, for a table in memory, a value for each row.
        - `noise`, `assess`, `test`, `enumerate`, `intervals`, `variables`: True or False.

        For a table in memory, a column can also be given by its index.

    Returns
    -------
    Analysis
    """
    for name in options.keys() - _OPTIONS.keys():
        suggestion = format_suggestion(name, list(_OPTIONS))
        raise TypeError(f"cluster() got an unexpected keyword argument {name!r}{suggestion}")
    with _explain_flags():
        if "seed" in options and random_state != 0:
            raise InputError("Give either seed or random_state, not both.")
        options.setdefault("seed", _draw_seed(random_state))
        # The path is absolute so that `save` protects the input after a change of the working directory.
        path = Path(table).expanduser().absolute() if is_path(table) else None
        invocation = Invocation(path, _format_call(table, options))
        if out is not None:
            check_output_directory(Path(out).expanduser(), path)
        if path is None:
            table, options = _resolve_columns(convert_to_frame(table), options)
        result = analyse_source(
            table,
            parse_options(Options, options),
            parse_options(FileOptions, options),
            parse_options(ColumnOptions, options),
        )
    analysis = Analysis(result, invocation)
    if out is not None:
        analysis.save(out)
    return analysis


def analyse_source(
    source: Any,
    options: Options,
    file_options: FileOptions,
    column_options: ColumnOptions,
    report_notes: Callable[..., None] = lambda *_: None,
) -> AnalysisResult:
    """`cluster` with parsed options. `report_notes` receives the notes on the table and columns before the fit."""
    table = open_table(source, file_options, allow_streaming=can_stream(options))
    report_notes(*table.notes)
    inputs, options = prepare_inputs(table, options, column_options)
    report_notes(*inputs.schema.notes)
    return run_analysis(inputs, options)


def _draw_seed(random_state: Seed) -> Any:
    """An integer, so that the report can state it. Other values are left to the validation of `seed`."""
    if random_state is None or isinstance(random_state, np.random.Generator | np.random.RandomState):
        return int(np.random.default_rng(random_state).integers(2**31))
    return random_state


def _resolve_columns(frame: pd.DataFrame, options: dict[str, Any]) -> tuple[pd.DataFrame, dict[str, Any]]:
    """Replace column indices in `options` by names, and move per-row values into new columns of `frame`."""
    labels = list(frame.columns)

    def get_name(column: Any) -> Any:
        if not isinstance(column, Integral) or isinstance(column, bool):
            return column
        if column in labels:
            return str(column)
        if not -len(labels) <= int(column) < len(labels):
            raise InputError(f"There is no column {column}: the table has {len(labels)}, counted from 0.")
        return deduplicate_names(labels)[int(column)]

    options = dict(options)
    for name, value in options.items():
        is_list = pd.api.types.is_list_like(value)
        if name in _PER_ROW_OPTIONS and is_list:
            values = pd.Series(value if isinstance(value, list | pd.Series) else np.asarray(value).ravel())
            if len(values) != len(frame):
                raise InputError(f"{name} has {len(values):,} values, but the table has {len(frame):,} rows.")
            options[name] = deduplicate_names([*labels, name])[-1]
            frame = frame.assign(**{options[name]: values.array})
        elif name in _PER_ROW_OPTIONS or _OPTIONS[name].metadata["spec"].type is COLUMNS:
            options[name] = list(map(get_name, value)) if is_list else get_name(value)
    return frame, options


def _format_call(table: Any, options: dict[str, Any]) -> str:
    """The Python call that repeats a run. Data in memory appear as variable names."""
    arguments = [repr(format_shared_path(table)) if is_path(table) else "table"]
    for name, value in options.items():
        if name in _PER_ROW_OPTIONS and pd.api.types.is_list_like(value):
            arguments.append(f"{name}={name}")
        elif name != "seed":
            is_array = isinstance(value, np.ndarray | np.generic | pd.Index | pd.Series)
            arguments.append(f"{name}={value.tolist() if is_array else value!r}")
    return f"mx.cluster({', '.join(arguments)}, random_state={options['seed']})"


@contextmanager
def _explain_flags() -> Iterator[None]:
    """Messages spell options as flags. Add a note with their keywords to an InputError that has any."""
    try:
        yield
    except InputError as error:
        keywords = {format_flag(name): f"{name}=" for name in _OPTIONS} | {"--no-assess": "assess=False"}
        flags = dict.fromkeys(re.findall(r"--[a-z][a-z-]*", str(error)))
        if explanations := [f"{flag} is {keywords[flag]}" for flag in flags if flag in keywords]:
            error.add_note(f"In Python, {'; '.join(explanations)}")
        raise


# `help` and completion in notebooks list each option.
cluster.__signature__ = inspect.Signature(  # type: ignore[attr-defined]
    [
        *list(inspect.signature(cluster).parameters.values())[:-1],
        *(
            inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=option.default)
            for name, option in _OPTIONS.items()
        ),
    ],
    return_annotation=Analysis,
)
