"""`run_analysis`: fit by the requested method, assess the result, and compare it with known classes."""

from dataclasses import replace

from mixtura.analysis.assignment import expand_labels
from mixtura.analysis.compilation import list_kernels
from mixtura.analysis.families import FAMILIES
from mixtura.analysis.inputs import Inputs
from mixtura.analysis.known import add_agreement, read_known_classes
from mixtura.analysis.mixtures import fit_mixture
from mixtura.analysis.naming import check_names, name_clusters, name_subjects
from mixtura.analysis.options import Options
from mixtura.analysis.result import AnalysisResult
from mixtura.analysis.trees import fit_tree
from mixtura.errors import InputError
from mixtura.runtime.precompile import precompile
lazy from mixtura.analysis.consensus import fit_consensus_analysis
lazy from mixtura.analysis.kmeans import fit_kmeans_analysis


def run_analysis(inputs: Inputs, options: Options) -> AnalysisResult:
    """`inputs` and `options` are the results of `prepare_inputs`."""
    if options.truth and options.variables:
        raise InputError("--truth gives the classes of rows, so it does not go with --variables.")
    if not options.assess and (options.test or options.intervals):
        raise InputError(
            "--test and --intervals are part of the assessment, so they do not go with --no-assess."
        )
    if options.names is not None:
        check_names(options.names, options.k)
    names = [] if options.variables else [*filter(None, [options.truth]), *inputs.schema.groupings]
    known_classes = {name: read_known_classes(inputs.table, name) for name in names}
    precompile(list_kernels(inputs, options))
    method = options.method
    fit = fit_mixture if method in FAMILIES else fit_kmeans_analysis if method == "kmeans" else fit_tree
    if inputs.uses_consensus:
        fit = fit_consensus_analysis
    if method in FAMILIES and not inputs.has_value.all():
        analysis = _restore_empty_rows(fit(method, inputs.drop_empty_rows(), options), inputs)
    else:
        analysis = fit(method, inputs, options)
    if outliers := analysis.json_fields["outliers"]:
        sentence = f"Rows that lie far beyond all others ({len(outliers):,}) were left out of the fit."
        analysis = replace(analysis, methods=(*analysis.methods, sentence))
    for name, classes in known_classes.items():
        analysis = add_agreement(analysis, name, classes, is_truth=name == options.truth)
    analysis = replace(analysis, seed=options.seed)
    if options.subject and not options.variables:
        analysis = name_subjects(analysis)
    return analysis if options.names is None else name_clusters(analysis, options.names)


def _restore_empty_rows(analysis: AnalysisResult, inputs: Inputs) -> AnalysisResult:
    """A fit to `inputs.drop_empty_rows()` as a result for all rows, in which an empty one has no cluster."""
    first_row = inputs.table.get_global_row_number(int(inputs.has_value.argmin()))
    cause = "lack a variable of the formula" if inputs.requires_complete_rows else "have no value"
    note = (
        f"Rows without a cluster, since they {cause}: {(~inputs.has_value).sum():,}, the first of them row "
        f"{first_row}."
    )
    labels = expand_labels(inputs.has_value, analysis.labels)
    return replace(analysis, inputs=inputs, labels=labels, notes=(note, *analysis.notes))
