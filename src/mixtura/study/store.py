"""A study's output directory: `study.json` identifies the study, and `replicates.jsonl` has a line per replicate.

The journal is append-only, and each replicate is determined by the design. So a line truncated by a crash or a
full disk is skipped, and its replicate is run again.
"""

import json
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import filelock

from mixtura.errors import DataWarning, InputError
from mixtura.io.earlier_outputs import REPORT_FILE, STUDY_HEADER_FILE, is_report, is_study_table
from mixtura.io.file_set import Writer, find_replaceable_files, write_file_set
from mixtura.io.files import write_csv, write_text
from mixtura.study.replay import reproduces_records
from mixtura.study.results import Results
from mixtura.study.specification import StudySpecification
from mixtura.study.trial import Record
from mixtura.version import __version__

FORMAT_VERSION = 2
RESULTS_FILE = "results.csv"
SUMMARY_FILE = "summary.csv"
_JOURNAL_FILE = "replicates.jsonl"
_LOCK_FILE = ".study.lock"
_METHOD_PREFIX = "method "
_ADVICE = "Choose another output directory."

type Header = dict[str, Any]


class Journal:
    """The completed replicates, by cell key and replicate index; also stored in the file `path`, if given."""

    def __init__(self, path: Path | None = None) -> None:
        self.path = path
        self.records: dict[tuple[str, int], Record] = {}
        if path and path.exists():
            with path.open("rb") as lines:
                for line in lines:
                    try:
                        record = json.loads(line)
                    except json.JSONDecodeError, UnicodeDecodeError:
                        continue  # a truncated line
                    if isinstance(record, dict) and record.keys() >= {"cell", "replicate"}:
                        self._index_record(record)

    def _index_record(self, record: Record) -> None:
        self.records[record["cell"], record["replicate"]] = record

    def append_records(self, records: Sequence[Record]) -> None:
        if self.path:
            # Each line starts with its newline, which also terminates a truncated line before it.
            lines = "".join("\n" + json.dumps(record, separators=(",", ":")) for record in records)
            try:
                with self.path.open("ab") as stream:
                    stream.write(lines.encode())
            except OSError as error:
                raise OSError(
                    f"Cannot write to {self.path}: {error.strerror}. Completed replicates are saved; run again."
                ) from error
        for record in records:
            self._index_record(record)


@contextmanager
def open_journal(directory: Path, study: StudySpecification) -> Iterator[Journal]:
    """The journal of `study` in `directory`, which stays locked against other runs."""
    if directory.exists() and not directory.is_dir():
        raise InputError(f"{directory} is a file. The output of a study must be a directory.")
    design = _serialize_design(study)
    # Validated before locking, since the lock file would modify a directory that is then rejected.
    validated = _read_header(directory)
    _validate_design(directory, validated, design, study)
    find_replaceable_files(
        directory, {RESULTS_FILE: is_study_table, SUMMARY_FILE: is_study_table, REPORT_FILE: is_report}
    )
    directory.mkdir(parents=True, exist_ok=True)
    try:
        lock = filelock.FileLock(directory / _LOCK_FILE).acquire(blocking=False)
    except filelock.Timeout:
        raise InputError(
            f"{directory} is in use by another run. Wait for it, or choose another output directory."
        ) from None
    with lock:
        stored = _read_header(directory)
        if stored != validated:
            _validate_design(directory, stored, design, study)
        created_by = stored["mixtura"] if stored else __version__
        if created_by != __version__:
            message = (
                f"{directory} was created by mixtura {created_by}, whose methods may give other results."
            )
            warnings.warn(message, DataWarning, stacklevel=4)
        header = {"format_version": FORMAT_VERSION, "mixtura": created_by, "design": design}
        if header != stored:
            write_text(directory / STUDY_HEADER_FILE, json.dumps(header, indent=2) + "\n")
        yield Journal(directory / _JOURNAL_FILE)


def write_results(directory: Path, results: Results, render_report: Callable[[Results], str] | None) -> None:
    """Replace the tables, and the report if there is a `render_report`, as one set."""
    writers: dict[str, Writer] = {
        RESULTS_FILE: lambda path: write_csv(path, results.table),
        SUMMARY_FILE: lambda path: write_csv(path, results.summary()),
    }
    if render_report:
        writers[REPORT_FILE] = lambda path: write_text(path, render_report(results))
    write_file_set(directory, writers)


def _serialize_design(study: StudySpecification) -> dict[str, Any]:
    """All that a replicate's results depend on, as JSON values, independent of the order of levels and methods."""
    data: dict[str, Any]
    if study.tables is None:
        data = {name: sorted(values, key=repr) for name, values in study.grid.items()}
    else:
        data = {f"table {cell.name}": cell.compute_digest() for cell in study.table_cells}
    methods = {_METHOD_PREFIX + name: method.fingerprint for name, method in study.methods.items()}
    return json.loads(json.dumps({"seed": study.seed, **data, **methods}))


def _read_header(directory: Path) -> Header | None:
    """The content of `study.json`, or None in a new directory."""
    path = directory / STUDY_HEADER_FILE
    if not path.exists():
        for name in (_JOURNAL_FILE, RESULTS_FILE, SUMMARY_FILE, REPORT_FILE):
            if (directory / name).exists():
                raise InputError(f"{directory} has a {name} that a study would overwrite. {_ADVICE}")
        return None
    try:
        header = json.loads(path.read_bytes())
    except ValueError:
        header = None
    match header:
        case {"format_version": int(version)} if version > FORMAT_VERSION:
            raise InputError(
                f"{directory} has format version {version}, and this mixtura reads up to version "
                f"{FORMAT_VERSION}. Upgrade mixtura, or choose another output directory."
            )
        case {"format_version": 1 | 2, "mixtura": str(), "design": dict()}:
            return header
    raise InputError(f"{path} is damaged, or is not a study's header. {_ADVICE}")


def _validate_design(
    directory: Path, header: Header | None, design: dict[str, Any], study: StudySpecification
) -> None:
    """Raise unless the stored replicates are those of `study`."""
    if header is None:
        return
    stored = header["design"]
    changed = []
    inconclusive = []
    for key in stored | design:
        if not (key.startswith(_METHOD_PREFIX) and key in stored and key in design):
            if stored.get(key) != design.get(key):
                changed.append(key)
            continue
        if stored[key] is None:  # the user has waived the check
            continue
        name = key.removeprefix(_METHOD_PREFIX)
        # A version 1 fingerprint has no scheme: it hashes the bytecode of an unrecorded Python version.
        stored_scheme, _, stored_hash = str(stored[key]).rpartition(":")
        scheme, _, current_hash = design[key].rpartition(":")
        method = study.methods[name]
        if stored_hash in (current_hash, method.bytecode_fingerprint.rpartition(":")[2]):
            continue
        has_user_code = not method.is_built_in or any(map(callable, method.parameters.values()))
        if stored_scheme == scheme or not has_user_code:
            changed.append(key)
        else:
            inconclusive.append(name)
    if changed:
        raise InputError(
            f"{directory} holds a different study: it differs in {', '.join(changed)}. {_ADVICE}"
        )
    for name in inconclusive:
        if not reproduces_records(study, name, Journal(directory / _JOURNAL_FILE).records):
            raise InputError(
                f"{directory} holds a different study: it differs in method {name}, which does not reproduce its "
                f'stored results. {_ADVICE} To continue regardless, set "method {name}" to null in {STUDY_HEADER_FILE}.'
            )
