"""`Analysis`: the result of `cluster`."""

from collections.abc import Iterator, Sequence
from dataclasses import fields
from functools import cached_property
from html import escape
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from mixtura.analysis.naming import name_clusters
from mixtura.analysis.option_types import parse_labels, parse_options
from mixtura.analysis.options import FileOptions
from mixtura.analysis.result import AnalysisResult
from mixtura.api.reading import convert_to_frame, open_table
from mixtura.api.writers import Invocation, build_json, format_html, format_text, write_results
from mixtura.errors import InputError
from mixtura.io.files import FilePath
from mixtura.runtime.arrays import Floats, Integers
from mixtura.runtime.sources import is_path
from mixtura.tables.terminal import wrap_paragraph
lazy from mixtura.analysis.prediction import Predictor, collect_model_parts
lazy from mixtura.api.plotting import plot_result

_NUMBERING_NOTE = "Clusters count from 1 here and from 0 in `labels`."
_NAMING_NOTE = "`labels` holds indices into `names`."


class Analysis:
    """The clusters of a table, and how far they can be trusted. `cluster` returns one.

    Arrays count clusters from 0. Sentences, tables, plots and files count them from 1, as the command line does.

    Attributes
    ----------
    labels : ndarray of shape (n_rows,)
        Each row's cluster, largest first; -1 for a row in no cluster, which is noise or has no value.
    probabilities : ndarray of shape (n_rows, n_clusters), or None for k-means and trees
        A model with noise adds a last column. A row without a value has NaN.
    disagreement : ndarray of shape (n_rows,), or None for a result that was not chosen among several partitions
        The share of the plausible partitions that assign each row elsewhere; NaN for a row that they do not cover.
    n_clusters, n_groups : int
        A group is one or more clusters with no gap between them.
    names : list of str
        The name of each cluster; by default its number from 1.
    misclassification : float or None
        The expected share of rows in the wrong cluster; None without an assessment.
    interval : (float, float) or None
        Its 90% interval.
    verdict, notes : list of str
    tables : dict of str to DataFrame
    model : estimator
        The fitted estimator, such as a `GaussianMixture`. It takes only the columns that were used.
    """

    def __init__(self, result: AnalysisResult, invocation: Invocation) -> None:
        self.result = result
        self._invocation = invocation
        self._checksum = result.inputs.compute_checksum() if invocation.path is None else None

    def _get_checked_result(self) -> AnalysisResult:
        """`result`, for a caller that reads the fitted rows."""
        if self._checksum is not None and self._checksum != self.result.inputs.compute_checksum():
            raise InputError(
                "The array was modified after the fit, and the result reads its rows without a copy. Fit again, "
                "and pass X.copy() if X is modified later."
            )
        return self.result

    @cached_property
    def labels(self) -> Integers:
        return self.result.labels.astype(np.int64)

    @cached_property
    def probabilities(self) -> Floats | None:
        if not self.result.assigner.has_probabilities:
            return None
        result = self._get_checked_result()
        parts = ((data, result.covariates[span]) for span, _, data in result.inputs.iter_parts())
        return np.concatenate([result.assigner.assign(*part)[1] for part in parts])

    @cached_property
    def disagreement(self) -> Floats | None:
        shares = self.result.disagreement
        return None if shares is None else shares.reindex(range(len(self.result.labels))).to_numpy()

    @property
    def n_clusters(self) -> int:
        return len(self.result.names)

    @property
    def names(self) -> list[str]:
        return list(map(str, self.result.names))

    @property
    def n_groups(self) -> int:
        return self.result.n_groups

    @property
    def misclassification(self) -> float | None:
        assessment = self.result.assessment
        return None if assessment is None else float(assessment.misclassification)

    @property
    def interval(self) -> tuple[float, float] | None:
        assessment = self.result.assessment
        return None if assessment is None else (float(assessment.interval[0]), float(assessment.interval[1]))

    @property
    def verdict(self) -> list[str]:
        return list(self.result.verdict)

    @property
    def notes(self) -> list[str]:
        return list(self.result.all_notes)

    @cached_property
    def tables(self) -> dict[str, pd.DataFrame]:
        return {table.name: table.data.copy() for table in self._get_checked_result().build_tables()}

    @cached_property
    def model(self) -> Any:
        estimator = self.result.estimator.build()
        estimator.labels_ = self.labels
        names = self.result.inputs.schema.names
        # If it was fitted on an array, it must take arrays without a warning.
        if names == tuple(map(str, range(len(names)))):
            del estimator.feature_names_in_
        return estimator

    def predict(self, table: Any, *, extrapolate: bool = False, **file_options: Any) -> Integers:
        """Assign new rows, with the columns, categories and missing codes of the fit.

        Parameters
        ----------
        table : path, DataFrame or array
            Columns are matched by name. Without names they must be those of the fitted table, in its order:
            either all of them, or those that were used.
        extrapolate : bool
            Whether to accept a column that lies far outside its fitted range, as one in other units does.
        **file_options
            The options of `cluster` for reading a file, such as `sheet`.

        Returns
        -------
        ndarray of shape (n_rows,)
            Clusters from 0. Noise is -1, as is a row without a value, or for k-means with a missing one.
        """
        return np.concatenate([labels for labels, _ in self._assign_parts(table, extrapolate, file_options)])

    def predict_proba(self, table: Any, *, extrapolate: bool = False, **file_options: Any) -> Floats:
        """Each new row's probability of each cluster, and of any noise in a last column. See `predict`."""
        if not self.result.assigner.has_probabilities:
            raise InputError(
                f"The method {self.result.method} gives no probabilities. Fit a mixture instead."
            )
        return np.concatenate(
            [probabilities for _, probabilities in self._assign_parts(table, extrapolate, file_options)]
        )

    def rename(self, names: Sequence[str]) -> Analysis:
        """Name the clusters, without a refit.

        Parameters
        ----------
        names : sequence of str
            A name for each cluster, largest first.

        Returns
        -------
        Analysis
            A copy with these names in its sentences, tables, plots and files. Arrays keep their integer labels.
        """
        names = parse_labels(names, "names")
        code = f"{self._invocation.code}.rename({list(names)!r})"
        return Analysis(
            name_clusters(self._get_checked_result(), names), self._invocation._replace(code=code)
        )

    def plot(self, kind: str | None = None, **options: Any) -> Any:
        """Draw the result.

        Parameters
        ----------
        kind : str, optional
            The name of a function in `mixtura.plot`, such as "profiles". By default, a view of the clusters that
            suits the method and the columns.
        **options
            Passed to that function, such as `ax`.

        Returns
        -------
        The Matplotlib Axes, or the Figure for "pairs".
        """
        return plot_result(self._get_checked_result(), kind, **options)

    def save(self, directory: FilePath) -> None:
        """Write the labels, model, report, tables and figures in `directory`, as `mixtura fit --out` does."""
        write_results(self._get_checked_result(), Path(directory).expanduser(), self._invocation)

    def to_dict(self) -> dict[str, Any]:
        """What `mixtura fit --json` prints, as plain Python values."""
        return build_json(self._get_checked_result())

    def __str__(self) -> str:
        return "\n".join(
            [format_text(self._get_checked_result()), "", *map(wrap_paragraph, self._format_notes())]
        )

    def __repr__(self) -> str:
        return f"<Analysis: {self.result.verdict[0]}>"

    def _repr_html_(self) -> str:
        return format_html(self._get_checked_result()) + "".join(
            f"<p>{escape(note)}</p>" for note in self._format_notes()
        )

    def _format_notes(self) -> list[str]:
        numbering = _NAMING_NOTE if self.result.assigner.has_names else _NUMBERING_NOTE
        return [*(f"Note: {note}" for note in self.notes), numbering]

    def _assign_parts(
        self, source: Any, extrapolate: bool, file_options: dict[str, Any]
    ) -> Iterator[tuple[Integers, Any]]:
        for name in file_options.keys() - {option.name for option in fields(FileOptions)}:
            raise TypeError(f"predict() got an unexpected keyword argument {name!r}")
        predictor = Predictor.from_parts(collect_model_parts(self.result))
        if not is_path(source):
            source = self._name_columns(convert_to_frame(source))
        options = parse_options(FileOptions, file_options)
        table = open_table(source, options, allow_streaming=not predictor.assigner.subject_model)
        return predictor.assign_parts(table, extrapolate)

    def _name_columns(self, frame: pd.DataFrame) -> pd.DataFrame:
        """Give a frame without column names those of the fitted table."""
        if not frame.columns.equals(pd.RangeIndex(frame.shape[1])):
            return frame
        all_names = self.result.inputs.table.names
        used_names = [name for name in all_names if name in self.result.inputs.schema.names]
        # Trailing columns that the model does not use, such as weights or known classes, may be absent.
        for names in (used_names, all_names[: frame.shape[1]]):
            if len(names) == frame.shape[1] and set(used_names) <= set(names):
                return frame.set_axis(names, axis=1)
        raise InputError(
            f"The table has {frame.shape[1]} unnamed columns, but the fit used {len(used_names)} of "
            f"{len(all_names)}. Give either number of columns, or a DataFrame with their names."
        )
