"""Recognition of the files that `--out` wrote, in any release, by their content. Only these may be replaced."""

import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from mixtura.errors import InputError
from mixtura.io.models import FORMAT

LABELS_FILE = "labels.csv"
MODEL_FILE = "model.json"
REPORT_FILE = "report.html"
WORD_FILE = "report.docx"
TABLES_DIRECTORY = "tables"
FIGURES_DIRECTORY = "figures"
STUDY_HEADER_FILE = "study.json"

_MAX_LINE_LENGTH = 2**22
_WITHOUT_QUOTES = str.maketrans("", "", "\"'")  # which the CSV writer adds to some names
_REPORT_END = re.compile(rb"<footer>Made by mixtura [^<]+</footer>\s*</body>\s*</html>\s*\Z")
_STUDY_TABLE_HEADER = re.compile(r"method,.*,failures?(,.*)?")


def refuse_study_directory(directory: Path) -> None:
    if "mixtura" in read_json_object(directory / STUDY_HEADER_FILE):
        raise InputError(f"{directory} holds a study. Choose another output directory.")


def is_report(path: Path) -> bool:
    with path.open("rb") as stream:
        stream.seek(max(0, path.stat().st_size - 256))
        return bool(_REPORT_END.search(stream.read()))


def is_fitted_model(path: Path) -> bool:
    """Whether `fit` or `classify` wrote this model. `mx.save` stores no roles."""
    return "roles" in _read_model_parts(path)


def is_simulated_model(path: Path) -> bool:
    """Whether this is a `Mixture` beside the sample that `simulate` drew from it."""
    data = path.with_name("data.csv")
    parts = _read_model_parts(path)
    return "model" in parts and "fitted" not in parts["model"] and data.is_file() and is_sample(data)


def is_fitted_labels(path: Path) -> bool:
    """Whether these are labels that mixtura wrote, with the keys of the model beside them or none."""
    parts = _read_model_parts(path.with_name(MODEL_FILE))
    return is_labels(path, list(parts.get("roles", {}).get("identifiers", ())), parts.get("names") or ())


def is_labels(path: Path, identifiers: list[str], cluster_names: Sequence[str]) -> bool:
    """Whether `path` has the columns of `Assigner.iter_label_frames`.

    Anyone's file may end in `cluster`, so without probabilities its keys must be `identifiers` or our own, and
    its first label a number or one of `cluster_names`.
    """
    header, first_row = _read_lines(path, 2)
    if re.fullmatch(r'.+,(cluster|predicted),(group,)?"?probability_.+,uncertainty(,disagreement)?', header):
        return True
    if not (match := re.fullmatch(r"(.+),cluster(,group)?", header)):
        return False
    # Quoting, and the renaming of a key that collides with `cluster`, change only punctuation and digits.
    keys = _strip_to_letters(match[1])
    expected = ("row", "variable", "object", _strip_to_letters("".join(identifiers)))
    named_endings = tuple("," + name.translate(_WITHOUT_QUOTES) for name in cluster_names)
    is_named = first_row.translate(_WITHOUT_QUOTES).endswith(named_endings)
    return keys in expected and (is_named or bool(re.fullmatch(r".*,\d*", first_row)))


def is_sample(path: Path) -> bool:
    return bool(re.fullmatch(r"(x\d+,)+(noise\d+,)*truth", _read_lines(path, 1)[0]))


def is_distance_output(path: Path) -> bool:
    """Whether `path` holds scaling coordinates, or a matrix whose first row begins with its own name and 0.0."""
    header, first_row = _read_lines(path, 2)
    name, separator, _ = first_row.partition(",0.0")
    is_matrix = bool(separator) and f",{name}," in f"{header},"
    return is_matrix or bool(re.fullmatch(r".*?(,dimension_\d+)+", header))


def is_study_table(path: Path) -> bool:
    return bool(_STUDY_TABLE_HEADER.fullmatch(_read_lines(path, 1)[0]))


def _strip_to_letters(text: str) -> str:
    return "".join(filter(str.isalpha, text))


def _read_lines(path: Path, line_count: int) -> list[str]:
    with path.open(encoding="utf-8-sig", errors="replace") as stream:
        return [stream.readline(_MAX_LINE_LENGTH).rstrip("\n") for _ in range(line_count)]


def _read_model_parts(path: Path) -> dict[str, Any]:
    document = read_json_object(path)
    return document.get("parts", {}) if document.get("format") == FORMAT else {}


def read_json_object(path: Path) -> dict[str, Any]:
    """The object in `path`. Empty if the file is absent or holds anything else."""
    try:
        document = json.loads(path.read_bytes()) if path.is_file() else None
    except ValueError, RecursionError:
        return {}
    return document if isinstance(document, dict) else {}
