"""The checksums of an output directory's documents.

A table or a Word file has no content by which to recognize it, and users edit such files in place. So one is an
earlier output only if the manifest lists it, unchanged.
"""

import hashlib
import json
import re
from collections.abc import Iterable, Mapping
from functools import partial
from pathlib import Path

from mixtura.io.earlier_outputs import FIGURES_DIRECTORY, TABLES_DIRECTORY, WORD_FILE, read_json_object
from mixtura.io.file_set import Recognizer

MANIFEST_FILE = ".mixtura-files.json"

# A manifest is an input, so it must not name a file elsewhere.
_DOCUMENT_NAME = re.compile(
    rf"{re.escape(WORD_FILE)}|({TABLES_DIRECTORY}|{FIGURES_DIRECTORY})/\w+\.(csv|tex|svg|pdf)"
)
_KEY = "sha256"


def format_manifest(documents: Mapping[str, bytes]) -> bytes:
    checksums = {
        name: _compute_checksum(content)
        for name, content in documents.items()
        if _DOCUMENT_NAME.fullmatch(name)
    }
    return json.dumps({_KEY: checksums}, indent=2).encode() + b"\n"


def make_recognizers(directory: Path, new_names: Iterable[str]) -> dict[str, Recognizer]:
    """For the manifest in `directory`, the documents that it lists, and those among `new_names`."""
    checksums = _read_checksums(directory / MANIFEST_FILE)
    names = filter(_DOCUMENT_NAME.fullmatch, [*checksums, *new_names])
    recognizers: dict[str, Recognizer] = {name: partial(_has_checksum, checksums.get(name)) for name in names}
    return {MANIFEST_FILE: lambda path: bool(_read_checksums(path))} | recognizers


def _read_checksums(path: Path) -> dict[str, str]:
    checksums = read_json_object(path).get(_KEY)
    return checksums if isinstance(checksums, dict) else {}


def _has_checksum(expected: str | None, path: Path) -> bool:
    return expected is not None and _compute_checksum(path.read_bytes()) == expected


def _compute_checksum(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
