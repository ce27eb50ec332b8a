import json
from dataclasses import replace

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from mixtura import InputError
from mixtura.io.formats import from_frame
from mixtura.io.migration import _migrate_roles
from mixtura.io.roles import decide_roles
from mixtura.runtime.blocks import ArrayRows
from mixtura.schema.categories import match_categories
from mixtura.schema.inference import infer_schema, is_item
from mixtura.schema.schema import Exclusion, Kind, Schema

COLUMNS = {"x": [0.5, 1.5, None, 3.5] * 3, "color": ["red", None, "blue", "red"] * 3, "q": [5, 1, 1, 2] * 3}
ENCODED = np.array([[0.5, 1, 2], [1.5, np.nan, 0], [np.nan, 0, 0], [3.5, 1, 1]] * 3)


def gather_values(rows):
    return rows.gather(lambda block: block.values)


@pytest.mark.parametrize("make_frame", [pd.DataFrame, pl.DataFrame, pa.table])
def test_frame_libraries_give_same_schema(make_frame):
    schema, values = infer_schema(make_frame(COLUMNS), "auto")
    assert schema == Schema.from_names(["x"], {"color": ["blue", "red"], "q": [1, 2, 5]})
    np.testing.assert_array_equal(values, ENCODED)
    np.testing.assert_array_equal(schema.encode(make_frame(COLUMNS)), ENCODED)


def test_list_of_rows_is_labelled_by_index_and_decodes():
    rows = list(zip(*COLUMNS.values(), strict=True))
    schema, values = infer_schema(rows, [1, 2])
    assert (schema.names, schema.columns[1].label) == ((), "1 (counted from 0)")
    assert schema.decode(values[[0, 3]]).tolist() == [[0.5, "red", 5], [3.5, "red", 2]]


def test_measurements_are_not_copied():
    X = np.random.default_rng(0).normal(size=(20, 2)).astype(np.float32)
    schema, values = infer_schema(X, "auto")
    rows = ArrayRows(X)
    assert values is X
    assert schema.encode(X) is X
    assert schema.encode(rows) is rows


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([1, 2, 3, 4, 5, 6, 7] * 2, True),
        ([1, 2, 3, 4, 5, 6, 7, 8] * 2, False),
        ([1, 2, 3, 4, 5, 6, 7, -99] * 2, True),
        ([1, 2, 3, 1, 2], False),
        ([0.5, 1.5] * 3, True),
        ([0.5, 1.5] * 2, False),
        ([0.5, 1.5, 2.5] * 9, False),
        ([1, 2] * 10_000 + [2.5], False),
        ([1] * 20_000 + [2], True),
    ],
)
def test_arrays_streams_and_files_share_item_rule(values, expected):
    column = np.array(values, dtype=float)
    streamed, _ = infer_schema(ArrayRows(column[:, None]), "auto")
    assert is_item(column) is expected
    assert (streamed.columns[0].kind is Kind.ITEM) is expected
    table = replace(from_frame(pd.DataFrame({"x": column})), not_missing=("-99",))
    assert bool(decide_roles(table).items) is expected


def test_item_rule_counts_weights_as_frequencies():
    column = np.array([1.0, 2.0, 3.0, 0.123])
    assert is_item(column, np.array([2.0, 2.0, 2.0, 0.0]))
    assert not is_item(column, np.array([1.0, 1.0, 1.0, 0.0]))


@pytest.mark.parametrize(
    ("answers", "categories", "expected"),
    [
        ([2.0, "1", "2.0", 3], [1, 2], [1, 0, 1, -1]),
        ([2, True], ["2", "True"], [0, 1]),
        (["YES.", " no"], ["no", "yes"], [1, 0]),
        (["aa", "aA"], ["AA", "Aa", "aa"], [2, -1]),
    ],
)
def test_match_categories_accepts_only_unambiguous_variants(answers, categories, expected):
    assert match_categories(answers, categories) == expected


def test_streamed_rows_encode_like_array():
    X = np.random.default_rng(0).choice([1, 3, 7, np.nan], (40_000, 2))
    schema, values = infer_schema(X, [1])
    streamed_schema, rows = infer_schema(ArrayRows(X), [1])
    assert streamed_schema == schema
    np.testing.assert_array_equal(gather_values(rows), values)
    X[30_000, 1] = 4
    with pytest.raises(InputError, match=r"answer 4\.0 in row 30000"):
        gather_values(schema.encode(ArrayRows(X)))
    assert np.isnan(schema.encode(X, unseen="missing")[30_000, 1])


def test_unique_item_gets_no_categories():
    data = pd.DataFrame({"who": [f"p{index}" for index in range(30)], "q": [0, 1] * 15})
    schema, values = infer_schema(data, "all")
    assert schema.levels == ((), (0, 1))
    np.testing.assert_array_equal(values, np.c_[np.zeros(30), data["q"]])
    np.testing.assert_array_equal(schema.encode(schema.prepare(from_frame(data.assign(who="new")))), values)


def test_invalid_input_raises_input_error():
    schema = Schema.from_categories([None, [1, 2]])
    with pytest.raises(InputError, match="X has 3 columns"):
        schema.encode(np.ones((2, 3)))
    with pytest.raises(InputError, match=r"Column 0 .* must hold numbers"):
        schema.encode([["a", 1]])
    with pytest.raises(InputError, match="unseen must be"):
        schema.encode([[1, 1]], unseen="ignore")
    with pytest.raises(InputError, match="indices below 2"):
        infer_schema([[1, 1]], [2])


def test_json_round_trip_preserves_category_types():
    schema = replace(
        Schema.from_names(["x"], {"a": [False, True], "b": [1, 2.5, "c"], "d": []}),
        left_out=(("kind", Exclusion.KNOWN_GROUPING),),
        identifiers=("id",),
        missing=("-99",),
        warnings=("A warning.",),
    )
    assert repr(Schema.from_dict(json.loads(json.dumps(schema.to_dict())))) == repr(schema)


def test_version_1_entry_keeps_its_notes():
    notes = ("Left out 'kind': named like a known grouping (--items puts it in).", "A warning.")
    entry = _migrate_roles(
        {
            "measurements": ["x"],
            "items": ["q"],
            "levels": [["1", "2"]],
            "identifiers": [],
            "groupings": ["kind"],
            "left_out": [["kind", "named like a known grouping"]],
            "missing": [],
            "notes": notes,
        }
    )
    schema = Schema.from_dict(entry)
    assert (schema.names, schema.levels, schema.groupings) == (("x", "q"), (("1", "2"),), ("kind",))
    assert schema.notes == notes
