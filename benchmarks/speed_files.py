"""Reading and writing tables, against pandas, which neither detects the layout nor validates cells."""

import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from harness import Timing, measure_warm_time

from mixtura import datasets, read_table
from mixtura.io.files import write_csv
from mixtura.io.roles import decide_roles
from mixtura.io.table import read_file


def _generate_measurements(n_rows, n_columns):
    return pd.DataFrame(np.random.default_rng(0).normal(size=(n_rows, n_columns)).round(4)).add_prefix("x")


def _generate_questionnaire(n_rows):
    rng = np.random.default_rng(0)
    items = pd.DataFrame(rng.integers(1, 6, (n_rows, 4))).add_prefix("q")
    text_columns = {
        "id": [f"{row:07}" for row in range(n_rows)],
        "sex": rng.choice(["female", "male"], n_rows),
    }
    return pd.concat([pd.DataFrame(text_columns), items, _generate_measurements(n_rows, 5)], axis=1)


def _read_and_prepare(path):
    table = read_file(path)
    return decide_roles(table).prepare(table)


def time_reading():
    tables = {
        "iris": datasets.iris(),
        "600,000 × 11 numbers": _generate_measurements(600_000, 11),
        "a survey of 600,000 × 11, with identifiers": _generate_questionnaire(600_000),
        "200 × 5,000 numbers": _generate_measurements(200, 5000),
    }
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "table.csv")
        for name, table in tables.items():
            write_csv(path, table)
            peers = {"pandas": measure_warm_time(partial(pd.read_csv, path))}
            target = 1.5 if len(table) == 600_000 else 1
            yield Timing(f"read_table, {name}", measure_warm_time(partial(read_table, path)), peers, target)
            yield Timing(
                f"With roles and preparation, {name}",
                measure_warm_time(partial(_read_and_prepare, path)),
                peers,
                1,
            )


def time_writing():
    table = _generate_questionnaire(200_000)
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "table.csv")
        peers = {"pandas": measure_warm_time(partial(table.to_csv, path, index=False))}
        yield Timing(
            "write_csv, 200,000 × 11", measure_warm_time(partial(write_csv, path, table)), peers, target=1
        )
