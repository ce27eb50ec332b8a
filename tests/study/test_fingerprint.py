import runpy
import sys
from pathlib import Path

import pytest

from mixtura.study.fingerprint import compute_fingerprint

SOURCE = """
import functools
import numpy as np

LIMIT = 0.5

@functools.cache
def get_column():
    return 0

def split_rows(X):
    return np.abs(X[:, get_column()]) > LIMIT
"""


@pytest.fixture
def load_module(tmp_path):
    def load(source):
        path = tmp_path / f"module_{len(list(tmp_path.iterdir()))}.py"
        path.write_text(source)
        return runpy.run_path(str(path))

    return load


def test_fingerprint_matches_value_recorded_under_python_3_14():
    module = runpy.run_path(str(Path(__file__).with_name("user_methods.py")))
    assert compute_fingerprint([module["slice_rows"], module["MedianSplit"]]) == "source:7c57be1ff8b3158e"


@pytest.mark.parametrize(
    ("old", "new", "is_equal"),
    [
        ("def split_rows(X):", "# A comment\n\n\ndef split_rows(\n    X,\n):  # another", True),
        ("> LIMIT", "> (LIMIT)", True),
        ("> LIMIT", "< LIMIT", False),
        ("0.5", "0.6", False),
        ("return 0", "return 1", False),
    ],
)
def test_fingerprint_depends_on_code_but_not_formatting(load_module, old, new, is_equal):
    before = compute_fingerprint(load_module(SOURCE)["split_rows"])
    after = compute_fingerprint(load_module(SOURCE.replace(old, new))["split_rows"])
    assert before.startswith("source:")
    assert after.startswith("source:")
    assert (before == after) == is_equal


def test_lambdas_on_one_line_are_distinguished(load_module):
    together = load_module("methods = [lambda X: X > 0, lambda X: X < 0, (lambda: lambda X: -X)()]")
    separate = load_module("methods = [\nlambda X: X > 0,\nlambda X: X < 0,\nlambda X: -X]")
    fingerprints = list(map(compute_fingerprint, together["methods"]))
    assert len(set(fingerprints)) == 3
    assert fingerprints == list(map(compute_fingerprint, separate["methods"]))


def test_source_edited_after_import_is_not_hashed(load_module):
    module = load_module(SOURCE)
    Path(module["__file__"]).write_text(SOURCE.replace("> LIMIT", ">= LIMIT"))
    assert compute_fingerprint(module["split_rows"]).startswith(f"{sys.implementation.cache_tag}:")
