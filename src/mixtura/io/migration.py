"""The migration of model files from format version 1, whose keys were the class and field names of mixtura 0.1.0.

It maps JSON to JSON, so it depends on the two formats and on no class.
"""

import math
from typing import Any

type Entry = dict[str, Any]

_WEIGHT_TYPE = "frequency"  # the only meaning that a weight had
_RENAMED_KEYS = {
    "n_features_in_": "n_columns",
    "feature_names_in_": "column_names",
    "cluster_centers_": "centers",
    "inertia_": "inertia",
    "n_iter_": "n_iterations",
    "converged_": "converged",
    "searched_rows_": "searched_rows",
    "tree_": "tree",
    "n_clusters_": "n_clusters",
}
_EXCLUSIONS = {
    "an identifier": "identifier",
    "a row number": "row_number",
    "a date or time": "date",
    "text with too many different values": "free_text",
    "constant": "constant",
    "empty": "empty",
    "text, which this method cannot use": "unsupported_text",
    "the only text column beside numbers": "only_text_column",
    "named like a known grouping": "known_grouping",
}


def migrate_version_1(parts: Entry) -> Entry:
    """The "parts" of a version 2 file from those of a version 1 file."""
    return {name: _migrate(entry) for name, entry in parts.items()}


def _migrate(entry: Any) -> Any:
    """Arrays, dictionaries, special floats and `Mixture` entries are the same in both versions."""
    match entry:
        case list():
            return list(map(_migrate, entry))
        case {"type": "Roles"}:
            return {"type": "schema", **_migrate_roles(entry)}
        case {"type": "dict"}:
            return entry | {"items": _migrate(entry["items"])}
        case {"type": "table"}:  # a DataFrame that was passed to `save`: its columns, by name
            return {"type": "dict", "items": entry["columns"]}
        case {"type": "KMeans", "fitted": fitted}:
            parameters = entry["parameters"] | {"weight_type": _WEIGHT_TYPE}
            return entry | {"parameters": parameters, "fitted": _migrate_fitted(fitted)}
        case {"fitted": fitted}:
            return entry | {"fitted": _migrate_fitted(fitted)}
    return entry


def _migrate_fitted(fitted: Entry) -> Entry:
    result = {key: fitted[name] for name, key in _RENAMED_KEYS.items() if name in fitted}
    names = (
        fitted["feature_names_in_"]["values"]
        if "feature_names_in_" in fitted
        else [None] * fitted["n_features_in_"]
    )
    if "density_" in fitted:
        summary = fitted["summary_"]
        result |= _make_weighting(sum(summary["sizes"]["values"]))
        result["mixture"] = _migrate_density(fitted["density_"], summary["best"]["model"], names)
        result["search"] = _strip_type(summary) | {
            "type": "mixture_search",
            "best": _strip_type(summary["best"]),
            "candidates": list(map(_strip_type, summary["candidates"])),
            "n_iterations": summary["n_iter"],
        }
    elif "classifier_" in fitted:
        candidates = list(map(_strip_type, fitted["candidates_"]))
        best = next(row for row in candidates if row["bic"] == fitted["bic_"])
        # n was not stored, so it is solved from BIC = -2 log L + m ln n, to the digits that this determines.
        n_rows = math.exp((best["bic"] + 2 * best["log_likelihood"]) / best["n_parameters"])
        result |= _make_weighting(float(f"{n_rows:.8g}"))
        result["mixture"] = _migrate_classifier(fitted["classifier_"], names)
        result["search"] = {
            "type": "classifier_search",
            "best": best,
            "candidates": candidates,
            "notes": fitted["notes_"],
        }
    elif "model_" in fitted:
        result["rule"] = fitted["model_"] | {"type": "kmeans"}
    return result


def _migrate_density(density: Entry, model: str, names: list[str | None]) -> Entry:
    columns = _make_array(list(range(len(names))))
    categories: dict[int, Any] = {}
    match density["type"]:
        case "GaussianModel":
            weights = density["mixture"]["weights"]
            distributions = [_migrate_gaussian(density, model, columns)]
        case "FactorModel":
            weights = density["weights"]
            distributions = [_migrate_factor(density, model, columns)]
        case "LatentClassModel":
            weights = density["weights"]
            distributions = [_migrate_categorical(density, columns)]
            categories = dict(enumerate(density["levels"]))
        case "MixedModel":
            weights = density["classes"]["weights"]
            gaussian = _migrate_gaussian(
                density["gaussian"], model, density["measurements"], density["observed"]
            )
            distributions = [gaussian, _migrate_categorical(density["classes"], density["items"])]
            categories = dict(zip(density["items"]["values"], density["classes"]["levels"], strict=True))
        case other:
            raise ValueError(f"format version 1 has no {other!r}")
    return {
        "type": "finite_mixture",
        "weights": weights,
        "component_to_cluster": _make_array(list(range(len(weights["values"])))),
        "distributions": distributions,
        "schema": _make_schema(names, categories),
    }


def _migrate_classifier(classifier: Entry, names: list[str | None]) -> Entry:
    used, n_columns = classifier["columns"]["values"], classifier["n_columns"]
    expansion = [[float(row == column) for column in used] for row in range(n_columns)]
    gaussian = classifier | {
        "expansion": _make_array(expansion, "float64", len(used)),
        "offset": _make_array([0.0] * n_columns, "float64"),
    }
    return {
        "type": "classifier",
        "model": classifier["name"],
        "classes": classifier["classes"],
        "weights": classifier["mixture"]["weights"],
        "component_to_cluster": classifier["owners"],
        "distributions": [_migrate_gaussian(gaussian, "VVV", _make_array(list(range(n_columns))))],
        "schema": _make_schema(names, {}),
    }


def _migrate_gaussian(entry: Entry, model: str, columns: Entry, observed_share: float = 1.0) -> Entry:
    return {
        "distribution": "Gaussian",
        "columns": columns,
        "model": model,
        "means": entry["mixture"]["means"],
        "covariances": entry["mixture"]["covariances"],
        "basis": _make_basis(entry),
        "observed_share": observed_share,
    }


def _migrate_factor(entry: Entry, model: str, columns: Entry) -> Entry:
    """`model` is a name such as "F2-EV"."""
    return {
        "distribution": "Factor",
        "columns": columns,
        "shared_loadings": model[-2] == "E",
        "shared_uniquenesses": model[-1] == "E",
        "means": entry["centers"],
        "loadings": entry["loadings"],
        "uniquenesses": entry["uniquenesses"],
        "basis": _make_basis(entry),
        "scales": entry["models"]["scales"],
        "variance_floors": entry["models"]["floors"],
        "initial_loadings": entry["models"]["axes"],
        "has_missing": entry["models"]["holes"],
    }


def _migrate_categorical(entry: Entry, columns: Entry) -> Entry:
    return {"distribution": "Categorical", "columns": columns, "probabilities": entry["probabilities"]}


def _migrate_roles(roles: Entry) -> Entry:
    categories = dict(enumerate(roles["levels"], len(roles["measurements"])))
    notes = roles["notes"]
    return _make_schema(roles["measurements"] + roles["items"], categories) | {
        "identifiers": roles["identifiers"],
        "left_out": [{"name": name, "reason": _EXCLUSIONS[reason]} for name, reason in roles["left_out"]],
        "missing_codes": roles["missing"],
        # Version 1 stored the notes on left-out columns as text, in this wording.
        "warnings": [note for note in notes if not note.startswith("Left out '")],
        "accepts_items": not roles["groupings"] or any("(--items puts it in)" in note for note in notes),
    }


def _make_schema(names: list[Any], categories: dict[int, Any]) -> Entry:
    """`categories` are those of each item, by its index."""
    columns = [
        {"name": name, "kind": "item", "categories": categories[index]}
        if index in categories
        else {"name": name, "kind": "measurement"}
        for index, name in enumerate(names)
    ]
    return {
        "columns": columns,
        "identifiers": [],
        "left_out": [],
        "missing_codes": [],
        "warnings": [],
        "accepts_items": True,
    }


def _make_weighting(effective_size: float) -> Entry:
    return {"weight_type": _WEIGHT_TYPE, "effective_sample_size": effective_size}


def _make_basis(entry: Entry) -> Entry:
    return {key: entry[key] for key in ("columns", "expansion", "offset")}


def _make_array(values: list[Any], dtype: str = "int64", *inner_shape: int) -> Entry:
    return {"type": "array", "dtype": dtype, "shape": [len(values), *inner_shape], "values": values}


def _strip_type(entry: Entry) -> Entry:
    return {key: value for key, value in entry.items() if key != "type"}
