"""The tables and methods sentences of `--enumerate`."""

from collections.abc import Iterator
from dataclasses import replace

import pandas as pd

from mixtura.analysis.options import Options
from mixtura.analysis.result import AnalysisResult
from mixtura.analysis.selection import SELECTION_COLUMNS
from mixtura.assessment.enumeration import MAX_EXCEEDANCES, Enumerator, compute_average_posteriors
from mixtura.tables.formats import P_VALUE, BoundedSpec
from mixtura.tables.table import DisplayColumn, ResultTable

_CRITERIA = ("n_components", "log_likelihood", "n_parameters", "aic", "bic", "sabic", "entropy", "smallest")
_COLUMNS = {
    **{
        name: DisplayColumn(SELECTION_COLUMNS[name].title, SELECTION_COLUMNS[name].spec) for name in _CRITERIA
    },
    "blrt_p": DisplayColumn("BLRT p", P_VALUE),
    "vlmr_p": DisplayColumn("VLMR p", P_VALUE),
    "n_best_starts": DisplayColumn("Starts", paired_with="n_starts", template="{}/{}"),
}
_CAPTION = (
    "The bootstrap (BLRT) and Vuong-Lo-Mendell-Rubin (VLMR) tests compare K with K − 1, and a small p favours K. "
    "VLMR is approximate, and favours K too often. Starts: the independent searches that reached this "
    "log-likelihood, out of all."
)


def add_enumeration(analysis: AnalysisResult, options: Options, enumerator: Enumerator) -> AnalysisResult:
    """The analysis with a table for each model that `options` names, or else for the selected one."""
    table = enumerator.tabulate_models(all_models=bool(options.model), is_range_given=bool(options.k))
    model = enumerator.fit.model
    averages = compute_average_posteriors(model.predict_proba(enumerator.rows), enumerator.rows.weights)
    labels = analysis.assigner.names_with_noise
    averages_table = ResultTable.from_matrix(
        "average_probabilities",
        "Average posterior probabilities",
        averages,
        labels,
        labels,
        spec=BoundedSpec(".3f"),
        caption="For the rows assigned to a cluster (down), their mean probability of each cluster (across).",
    )
    proportions_table = ResultTable.from_matrix(
        "proportions",
        "Cluster proportions",
        [model.cluster_weights, analysis.tabulate_sizes().data["share"].to_numpy()],
        ["Estimated by the model", "Assigned"],
        labels,
        spec=".1%",
        index_heading="Proportion",
    )
    analysis = analysis.extend(
        [*_tabulate_models(table, enumerator), proportions_table, averages_table],
        enumeration=table.to_dict("records"),
        average_probabilities=averages,
    )
    return replace(analysis, methods=(*analysis.methods, *_describe_tests(table, enumerator)))


def _tabulate_models(table: pd.DataFrame, enumerator: Enumerator) -> Iterator[ResultTable]:
    best = enumerator.fit.summary.best
    has_choice = len({candidate.model for candidate in enumerator.fit.summary.candidates}) > 1
    for name, data in table.groupby("model", sort=False):
        columns = dict(_COLUMNS)
        if (data["status"] != "ok").any():
            columns["status"] = DisplayColumn("Status")
        caption = _CAPTION
        if data[["blrt_p", "vlmr_p"]].iloc[1:].isna().any(axis=None):
            caption += (
                " A test is absent where a fit collapses, and VLMR also where one is shrunken or no maximum."
            )
        is_selected = name == best.model
        yield ResultTable(
            "enumeration" if is_selected else f"enumeration_{name}",
            f"Enumeration of model {name}" if has_choice else "Enumeration",
            data.reset_index(drop=True),
            columns,
            caption,
            marked_row=best.n_components - 1 if is_selected else None,
        )


def _describe_tests(table: pd.DataFrame, enumerator: Enumerator) -> Iterator[str]:
    if table["blrt_p"].notna().any():
        yield (
            "Each number of components was tested against one fewer by a bootstrap likelihood-ratio test [test] with "
            f"up to {enumerator.n_bootstrap} samples, which stopped once {MAX_EXCEEDANCES} had reached the observed "
            "statistic [sequential]."
        )
        n_tested = table.loc[table["blrt_p"].notna(), "bootstrap_rows"].min()
        if n_tested < enumerator.weighting.n_rows - len(enumerator.fit.summary.outliers):
            yield f"These tests used subsamples of at least {n_tested:,} rows."
    if table["vlmr_p"].notna().any():
        yield (
            "The Vuong-Lo-Mendell-Rubin test [vuong lo-mendell-rubin] used the unadjusted statistic and the sandwich "
            "covariance, which is the variant of Mplus [vermunt-vlmr]."
        )
