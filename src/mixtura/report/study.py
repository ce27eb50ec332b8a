"""The report of a simulation study."""

import math
from dataclasses import dataclass
from itertools import islice, product
from typing import Any

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from mixtura.errors import InputError
from mixtura.plot import study as plots
from mixtura.plot import style
from mixtura.report.page import render
from mixtura.study import ModelChoice, Regression, Results

# These limits keep the page readable and quick to render. The CSV files have every row.
_MAX_PANELS = 12
_MAX_TABLE_ROWS = 600


@dataclass(frozen=True)
class _MethodRegressions:
    """One method's regressions with the plots of the best, or the reason why there are none."""

    method: str
    choice: ModelChoice | None = None
    figure: Figure | None = None
    reason: str = ""


def study_report(results: Results) -> str:
    """Render a study's tables, regressions and plots.

    Parameters
    ----------
    results : Results
        As returned by `Study.run`.

    Returns
    -------
    str
        One self-contained HTML page.
    """
    study = results.study
    response = study.response
    summary = results.summary()
    interval = [f"median_{response}", f"{response}_low", f"{response}_high"]
    others = [f"median_{measure}" for measure in results.measures if measure != response]
    return render(
        "study.html",
        study=study,
        notes=results.notes(),
        overall=results.overall(),
        grid=_tabulate_design(results),
        methods=pd.DataFrame(
            {
                "method": name,
                "uses": method.use if isinstance(method.use, str) else method.name,
                "parameters": ", ".join(f"{key}={value!r}" for key, value in method.parameters.items()),
                "given the number of clusters": "yes" if method.is_given_k else "no",
            }
            for name, method in study.methods.items()
        ),
        medians=_plot_medians(results) if study.tables is None else _plot_table_medians(results),
        cells=summary[
            [
                "method",
                *(study.varying if study.tables is None else study.grid),
                "failures",
                *interval,
                *others,
            ]
        ],
        failures=results.failures(),
        comparisons=results.compare() if len(study.methods) > 1 else None,
        published=_compare_published(results) if study.published else None,
        models=[
            _fit_regressions(results, name)
            for name, method in study.methods.items()
            if study.tables is None and not method.is_reference
        ],
        max_rows=_MAX_TABLE_ROWS,
    )


def _tabulate_design(results: Results) -> pd.DataFrame:
    study = results.study
    if study.tables is not None:
        return pd.DataFrame(cell.parameters for cell in study.cells)
    return pd.DataFrame(
        {"parameter": name, "values": ", ".join(map(str, values))} for name, values in study.grid.items()
    )


def _plot_table_medians(results: Results) -> dict[str, Any]:
    height = 1.5 + plots.TABLE_ROW_HEIGHT * len(results.study.cells)
    figure, (ax,) = style.create_panels(size=(8.0, height))
    plots.medians(results, ax=ax)
    return {"figure": figure}


def _create_panels(count: int, per_row: int, height: float, **options: Any) -> tuple[Figure, list[Axes]]:
    n_rows = math.ceil(count / per_row)
    n_columns = min(count, per_row)
    width = 9.4 if n_columns > 1 else 6.4
    figure, grid = style.create_panels(n_rows, n_columns, (width, height * n_rows + 0.5), **options)
    for unused in grid[count:]:
        unused.remove()
    return figure, grid[:count]


def _plot_medians(results: Results) -> dict[str, Any]:
    study = results.study
    x = max(study.varying or study.grid, key=lambda name: len(study.grid[name]))
    others = [name for name in study.varying if name != x]
    settings = list(islice(product(*(study.grid[name] for name in others)), _MAX_PANELS))
    figure, grid = _create_panels(len(settings), 2 if len(settings) == 4 else 3, 2.9, sharey=True)
    for ax, values in zip(grid, settings, strict=True):
        plots.medians(results, x=x, ax=ax, **dict(zip(others, values, strict=True)))
        ax.get_legend().remove()  # type: ignore[union-attr]
        if not ax.get_subplotspec().is_first_col():  # type: ignore[union-attr]
            ax.set_ylabel("")
    style.add_legend(
        figure, grid[0].lines, study.methods, loc="outside lower center", ncols=2 * min(len(grid), 3)
    )
    return {"figure": figure, "shown": len(settings), "all": len(study.cells) // len(study.grid[x])}


def _compare_published(results: Results) -> dict[str, Any]:
    comparison = results.compare_published()
    figure, (ax,) = style.create_panels(size=(4.6, 4.0))
    if len(comparison):
        plots.published(results, ax)
    varying = results.study.varying
    wide_table = comparison[[*varying, "median", "published"]]
    if len(varying) > 1 and len(comparison):
        *row_parameters, column_parameter = varying
        texts = [
            f"{median:.3f} ({published:.3f})"
            for median, published in comparison[["median", "published"]].to_numpy()
        ]
        wide = comparison.assign(text=texts).pivot(
            index=row_parameters, columns=column_parameter, values="text"
        )
        wide_table = wide.rename(columns=lambda value: f"{column_parameter} {value}").reset_index()
    return {"table": comparison, "wide_table": wide_table, "figure": figure}


def _fit_regressions(results: Results, method: str) -> _MethodRegressions:
    try:
        choice = results.compare_models(method=method)
    except InputError as error:
        return _MethodRegressions(method, reason=str(error))
    return _MethodRegressions(method, choice, _plot_diagnostics(choice.best))


def _plot_diagnostics(regression: Regression) -> Figure:
    """The fitted curves on the left, and the plots of the residuals, in two columns, on the right."""
    residual_axes = ["fitted", *regression.predictors]
    n_rows = max(2, len(residual_axes) // 2 + 1)
    figure = Figure(figsize=(9.4, 2.0 * n_rows), layout="constrained")
    grid = figure.add_gridspec(n_rows, 3, width_ratios=[2.2, 1, 1])
    plots.fitted_curves(regression, ax=style.apply_style(figure.add_subplot(grid[:2, 0])))
    for index, name in enumerate([*residual_axes, None]):
        ax = style.apply_style(figure.add_subplot(grid[index // 2, 1 + index % 2]))
        ax.locator_params(nbins=4)
        if name:
            plots.residuals(regression, name, ax)
        else:
            plots.residual_histogram(regression, ax)
    return figure
