"""Discriminant analysis: the whole of `mixtura classify`."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from mixtura.analysis.assignment import Assigner, downcast_counts, get_row_keys
from mixtura.analysis.inputs import Inputs
from mixtura.analysis.profiles import Profiles
from mixtura.analysis.result import AnalysisResult
from mixtura.analysis.selection import Selection
from mixtura.errors import InputError
from mixtura.io.models import StoredEstimator
from mixtura.mixture.discriminant.classes import ClassLabels
from mixtura.mixture.discriminant.cross_validation import CrossValidation, cross_validate
from mixtura.mixture.discriminant.fitting import DiscriminantFit, fit_discriminant
from mixtura.mixture.discriminant.moments import MAX_CLASSES
from mixtura.mixture.discriminant.weighting import resolve_class_weights
from mixtura.schema.categories import convert_to_categorical, find_categories
from mixtura.schema.names import format_list
from mixtura.schema.table import Table
from mixtura.tables.formats import (
    format_quantity,
)
from mixtura.tables.table import DisplayColumn, ResultTable

_MAX_CONFUSION_CLASSES = 20
_MAX_PREDICTIONS = 20


def read_classes(table: Table, label: str, notes: list[str]) -> ClassLabels:
    count, n_labelled = table.data[label].nunique(), table.data[label].count()
    if not 2 <= count <= min(MAX_CLASSES, max(2, 2 * n_labelled // 3)):
        raise InputError(
            f"Column {label!r} has {count:,} different values in {n_labelled:,} rows. --label needs a column with "
            f"2 to {MAX_CLASSES:,} classes, of several rows each."
        )
    levels, spelling_notes = find_categories(table, label)
    notes += spelling_notes
    return ClassLabels(np.array(levels), convert_to_categorical(table, label, levels).codes.astype(np.int64))


def classify(inputs: Inputs, label: str, n_folds: int, **parameters: Any) -> AnalysisResult:
    """Learn the classes in the column `label`. `parameters` are those of `DiscriminantAnalysis`."""
    if items := inputs.schema.items:
        raise InputError(f"Discriminant analysis needs measurements, not the items {format_list(items)}.")
    notes: list[str] = []
    known, seed = read_classes(inputs.table, label, notes), parameters["random_state"]
    options, weighting = resolve_class_weights(inputs.values, known.codes, inputs.weights, parameters)
    options["names"] = inputs.schema.measurements
    fit = fit_discriminant(inputs.values, known, row_number=inputs.table.get_row_number, **options)
    notes += fit.summary.notes
    validation = None
    try:
        validation = cross_validate(inputs.values, known, n_folds=n_folds, **options) if n_folds else None
    except InputError as error:
        notes.append(f"The error could not be cross-validated. {error}")
    model, names = fit.model, tuple(fit.model.classes.tolist())
    # A class whose rows all have the weight 0 is no class of the model.
    codes = np.array([*(names.index(name) if name in names else -1 for name in known.classes), -1])[
        known.codes
    ]
    analysis = AnalysisResult(
        inputs,
        "discriminant",
        model.name,
        model.format_title(),
        codes,
        Assigner(model, names, are_classes=True),
        StoredEstimator.from_fit(
            "DiscriminantAnalysis",
            parameters,
            inputs.schema.names,
            density_=model,
            summary_=fit.summary,
            **weighting.to_attributes(),
        ),
        (),
        profiles=Profiles.from_rows(inputs.data, codes, len(names), inputs.weights),
        selection=Selection(
            fit.summary.make_table(), "bic", fit.summary.candidates.index(fit.summary.best), "the lowest BIC"
        ),
        overlap=model.overlap(seed),
        keys=get_row_keys(inputs.table, inputs.schema).assign(**{label: inputs.table.data[label]}),
        title="Discriminant analysis",
        json_fields={"label": label, **_compute_json_fields(inputs, fit, known, validation, seed)},
        notes=tuple(notes),
        seed=seed,
    )
    cluster_columns = {
        "prior": (DisplayColumn("Prior", ".3f"), model.cluster_weights),
        "n_components": (DisplayColumn("Components"), np.bincount(model.component_to_cluster)),
    }
    if validation:
        cluster_columns["misclassified"] = DisplayColumn("Misclassified", ".1%"), validation.class_errors
    analysis = replace(
        analysis,
        verdict=tuple(_format_verdict(analysis.json_fields, validation)),
        headlines=tuple(_format_headlines(analysis.json_fields, validation)),
        methods=tuple(_describe_method(fit, validation, parameters)),
        cluster_columns=cluster_columns,
        extra_tables=tuple(_build_tables(names, analysis.json_fields["predictions"], validation)),
    )
    return analysis.with_weighting(weighting)


def _compute_json_fields(
    inputs: Inputs, fit: DiscriminantFit, known: ClassLabels, validation: CrossValidation | None, seed: int
) -> dict[str, Any]:
    model, labelled = fit.model, known.codes >= 0
    predicted, unlabelled = model.predict_classes(inputs.values), np.flatnonzero(~labelled)
    probabilities = model.predict_proba(inputs.values[unlabelled]).max(1).tolist() if len(unlabelled) else []
    return {
        "classes": model.classes,
        "priors": model.cluster_weights,
        "n_components": np.bincount(model.component_to_cluster),
        "n_labelled": labelled.sum(),
        "columns": [inputs.schema.measurements[j] for j in model.gaussian[1].tolist()],
        "log_likelihood": fit.summary.best.log_likelihood,
        "n_parameters": fit.summary.best.n_parameters,
        "bic": fit.summary.best.bic,
        "n_training_errors": (predicted[labelled] != known.classes[known.codes[labelled]]).sum(),
        "cross_validated_error": validation and validation.error,
        "standard_error": validation and validation.standard_error,
        "n_folds": validation.n_folds if validation else 0,
        "confusion": validation and downcast_counts(validation.confusion),
        "expected_misclassification": model.estimate_error(seed),
        "canonical": dict(zip(("scalings", "explained"), model.canonical_axes, strict=True)),
        "predictions": [
            {"row": inputs.table.get_row_number(row), "class": name, "probability": probability}
            for row, name, probability in zip(
                unlabelled.tolist(), predicted[unlabelled].tolist(), probabilities, strict=True
            )
        ],
    }


def _format_verdict(fields: dict[str, Any], validation: CrossValidation | None) -> Iterator[str]:
    classes = fields["classes"].tolist()
    subject = f"{len(classes)} classes of {fields['label']!r}"
    if validation:
        if validation.error:
            error = f"{validation.error:.1%} (standard error {validation.standard_error:.1%})"
            yield f"For the {subject}, the error is {error}."
        else:
            yield f"The {subject} were told apart without an error."
        sizes = validation.confusion.sum(1)
        yield (
            f"That is on held-out rows, in {validation.n_folds}-fold cross-validation. Always guessing the largest "
            f"class would get {1 - sizes.max() / sizes.sum():.1%} wrong."
        )
        pairs = np.triu(validation.confusion + validation.confusion.T, 1)
        if pairs.any() and len(classes) > 2:
            first, second = (classes[k] for k in divmod(int(pairs.argmax()), len(pairs)))
            yield f"The most confusion is between {first} and {second} ({format_quantity(pairs.max(), 'row')})."
    else:
        yield f"The {subject} were learnt, but the error on new rows was not measured."
    yield (
        f"If the model were true, the error would be {fields['expected_misclassification']:.1%}. Of the "
        f"{fields['n_labelled']:,} rows that it learnt from, it gets {fields['n_training_errors']:,} wrong."
    )
    if fields["predictions"]:
        yield f"A class was predicted for {format_quantity(len(fields['predictions']), 'row')} without one."


def _format_headlines(
    fields: dict[str, Any], validation: CrossValidation | None
) -> Iterator[tuple[str, str, str]]:
    yield "Classes", str(len(fields["classes"])), f"from {fields['n_labelled']:,} labelled rows"
    if validation:
        yield (
            "Cross-validated error",
            f"{validation.error:.1%}",
            f"standard error {validation.standard_error:.1%}",
        )
    yield "Predicted by the overlap", f"{fields['expected_misclassification']:.1%}", "if the model were true"
    yield "Rows predicted", f"{len(fields['predictions']):,}", "that had no class"


def _describe_method(
    fit: DiscriminantFit, validation: CrossValidation | None, parameters: dict[str, Any]
) -> Iterator[str]:
    density = "a Gaussian" if fit.model.n_components == fit.model.n_clusters else "a mixture of Gaussians"
    priors = "the classes' shares as priors" if parameters["priors"] is None else "given priors"
    yield f"We classified the rows by discriminant analysis [discriminant], with {density} for each class and {priors}."
    if len(fit.summary.candidates) > 1:
        yield f"Of {len(fit.summary.candidates)} covariance models [celeux], {fit.model.name} had the lowest BIC [bic]."
    else:
        yield f"The model was {fit.model.name}."
    if parameters["semi_supervised"]:
        yield "Rows without a class joined the fit, by the EM algorithm [em]."
    if validation:
        yield (
            f"In {validation.n_folds}-fold cross-validation the error was {validation.error:.1%} (standard error "
            f"{validation.standard_error:.1%})."
        )
    yield "Overlap is the probability that a point of one class is taken for another [overlap]."


def _build_tables(
    names: tuple[str, ...], predictions: list[dict[str, Any]], validation: CrossValidation | None
) -> Iterator[ResultTable]:
    if validation and len(names) <= _MAX_CONFUSION_CLASSES:
        title = "Cross-validated confusion: true (down) by predicted (across)"
        yield ResultTable.from_matrix("confusion", title, validation.confusion, names, names)
    if predictions:
        caption = ""
        if len(predictions) > _MAX_PREDICTIONS:
            caption = f"The first {_MAX_PREDICTIONS} of {len(predictions):,}; --out and --json give all."
        columns = {
            "row": DisplayColumn("Row", ".0f"),
            "class": DisplayColumn("Predicted"),
            "probability": DisplayColumn("Probability", ".3f"),
        }
        data = pd.DataFrame(predictions[:_MAX_PREDICTIONS])
        yield ResultTable("predictions", "Rows without a class", data, columns, caption)
