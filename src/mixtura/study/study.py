"""`Study`: loading a study from TOML, and running it."""

import sys
import tomllib
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import fields
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any, Self

import pandas as pd

from mixtura.errors import InputError
from mixtura.io.files import FilePath
from mixtura.runtime import progress
from mixtura.runtime.threads import limit_threads
from mixtura.study import store
from mixtura.study.methods import Method
from mixtura.study.results import Results
from mixtura.study.runner import Runner
from mixtura.study.specification import Published, StudySpecification
from mixtura.study.trial import Record, run_batch

PRESETS = {path.stem: path for path in sorted(Path(__file__).with_name("presets").glob("*.toml"))}
_DIRECTORY_SETTINGS: dict[str, Any] = {
    "methods": ["auto", "gaussian-mixture", "kmeans", "hierarchical"],
    "replicates": 6,
}


class Study(StudySpecification):
    """A study: every method runs on the same samples of random mixtures, or on the same labelled tables.

    Parameters
    ----------
    grid : mapping
        A value or a list of values for `n_samples`, `inverse_df`, `skew`, `n_noise`, `n_outliers`, `missing_rate`
        and parameters of `simulate`. Each combination is a cell. With `tables` it is optional, and its only
        parameter, "table", selects tables by name.
    methods : list or dict
        Instances of `Method`, or anything that it accepts as `use`. The keys of a dict are their names.
    replicates : int, default 100
        The number of samples in each cell; for a table, the number of seeds.
    seed : int, default 0
        With a cell's values and a replicate's index, it determines that replicate.
    title : str, optional
        The heading of the report.
    response : {"ari", "misclassification"}, default "ari"
        The default measure of comparisons, regressions and the report.
    published : Published, optional
        Medians from the literature to compare with.
    tables : str or path, optional
        A directory. Each of its files that has the column `truth` is a cell.
    truth : str, default "truth"
        The column of known classes in `tables`. A row in which it is missing is clustered but not scored.
    """

    @classmethod
    def load(cls, source: FilePath, **overrides: Any) -> Self:
        """Read a study from TOML.

        Parameters
        ----------
        source : str or path
            The name of a preset, a TOML file, or a directory of labelled tables on which to run built-in methods.
        **overrides
            Parameters of `Study` that replace those of `source`.

        Returns
        -------
        Study
        """
        path = PRESETS.get(str(source), Path(source))
        if path.is_dir():
            return cls(tables=path, **_DIRECTORY_SETTINGS | overrides)
        if not path.is_file():
            raise InputError(
                f"{source} is neither a directory, a TOML file nor a preset: {', '.join(PRESETS)}."
            )
        try:
            settings = tomllib.loads(path.read_text(encoding="utf-8-sig"))
        except ValueError as error:
            raise InputError(f"{source} is not TOML in UTF-8: {error}.") from error
        _validate_keys(
            settings, cls, ("methods",) if "tables" in settings else ("grid", "methods"), str(source)
        )
        if isinstance(settings.get("tables"), str):
            settings["tables"] = path.parent / Path(settings["tables"]).expanduser()
        if str(source) not in PRESETS and (directory := str(path.resolve().parent)) not in sys.path:
            sys.path.append(directory)  # a method's module may be in the directory of the file
        if isinstance(methods := settings["methods"], dict):
            settings["methods"] = {name: _parse_method(name, entry) for name, entry in methods.items()}
        if (published := settings.get("published")) is not None:
            _validate_keys(published, Published, ("table", "method", "source"), "[published]")
            try:
                table = pd.read_csv(path.parent / published["table"], dtype=float)
            except (ValueError, TypeError) as error:
                raise InputError(f"published.table must be a CSV file of numbers: {error}.") from error
            settings["published"] = Published(**published | {"table": table})
        return cls(**settings | overrides)

    def run(
        self,
        out: FilePath | None = None,
        *,
        n_jobs: int | None = None,
        scheduler: Any = None,
        render_report: Callable[[Results], str] | None = None,
    ) -> Results:
        """Run every method on every replicate.

        Parameters
        ----------
        out : str or path, optional
            The output directory. Replicates are saved as they complete, and those already saved are not run
            again. `results.csv` and `summary.csv` are written at the end.
        n_jobs : int, optional
            The number of processes; by default, one for each core.
        scheduler : str, Client or cluster, optional
            The Dask cluster to run on, in place of local processes.
        render_report : callable, optional
            Such as `study_report`. Its page is written as `report.html`, in one set with the tables.

        Returns
        -------
        Results
        """
        directory = None if out is None else Path(out)
        with limit_threads(n_jobs):
            self._validate_feasibility()
            with (
                store.open_journal(directory, self) if directory else nullcontext(store.Journal()) as journal
            ):
                self._run_missing_replicates(journal, scheduler)
                results = Results.from_records(self, journal.records)
                if directory:
                    store.write_results(directory, results, render_report)
        return results

    def _run_missing_replicates(self, journal: store.Journal, scheduler: Any) -> None:
        tasks = product(self.cells, range(self.replicates))
        missing = [(cell, index) for cell, index in tasks if (cell.key, index) not in journal.records]
        if not missing:
            return
        with progress.stage("Replicates", len(missing)) as update_progress:

            def save_records(records: list[Record]) -> None:
                journal.append_records(records)
                update_progress(len(records))

            runner = Runner(partial(run_batch, self.methods, self.seed), missing, save_records)
            if scheduler is None:
                runner.run_locally()
            else:
                runner.run_on_cluster(scheduler)

    def _validate_feasibility(self) -> None:
        """Raise if no cell gives a mixture. An infeasible cell among feasible ones is recorded as failures."""
        errors = []
        for index, cell in product(range(min(3, self.replicates)), self.cells):
            try:
                cell.draw_replicate(self.seed, index)
                return
            except InputError as error:
                errors.append(error)
        raise errors[0]


def _parse_method(name: str, entry: Any) -> Method:
    if isinstance(entry, str):
        return Method(entry)
    _validate_keys(entry, Method, (), f"[methods.{name}]")
    return Method(**{"use": name} | entry)


def _validate_keys(table: Any, dataclass_type: Any, required: tuple[str, ...], location: str) -> None:
    allowed = [field.name for field in fields(dataclass_type)]
    if not isinstance(table, dict):
        raise InputError(f"{location} must be a table with the keys {', '.join(allowed)}.")
    if unknown := [key for key in table if key not in allowed]:
        raise InputError(f"{location} has the unknown key {unknown[0]!r}. It may have {', '.join(allowed)}.")
    if missing := [key for key in required if key not in table]:
        raise InputError(f"{location} needs {' and '.join(missing)}.")
