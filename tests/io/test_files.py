import csv
import stat

import numpy as np
import pandas as pd
import pytest

from mixtura.errors import InputError
from mixtura.io.files import write_csv, write_text


def read_rows(path):
    with path.open(encoding="utf-8-sig", newline="") as stream:
        return list(csv.reader(stream))


def test_write_csv_escapes_formulas(tmp_path):
    cells = ["=1+1", "+a", "-a", "@x", " =1", "a;=1", "-5", "007", 'a,"b"\nc', "S-1"]
    write_csv(tmp_path / "out.csv", pd.DataFrame({"=name": cells, "x": -1.5}))
    header, *rows = read_rows(tmp_path / "out.csv")
    assert header == ["'=name", "x"]
    assert [row[0] for row in rows] == ["'=1+1", "'+a", "'-a", "'@x", "' =1", "a;'=1", *cells[6:]]
    assert {row[1] for row in rows} == {"-1.5"}


def test_write_csv_preserves_digits_and_missing_values(tmp_path):
    table = pd.DataFrame(
        {"a": [0.1 + 0.2, np.nan], "b": pd.array([None, 2**60 + 1]), "c": np.float32(0.1), "d": ["x", None]}
    )
    write_csv(tmp_path / "out.csv", table)
    assert (tmp_path / "out.csv").read_text() == f"a,b,c,d\n0.30000000000000004,,0.1,x\n,{2**60 + 1},0.1,\n"


def test_write_csv_concatenates_chunks(tmp_path):
    table = pd.DataFrame({"x": [1.0, np.nan, 3.0]})
    write_csv(tmp_path / "out.csv", (table[start : start + 2] for start in (0, 2, 4)))
    assert read_rows(tmp_path / "out.csv") == [["x"], ["1.0"], [""], ["3.0"]]
    with pytest.raises(InputError, match="columns"):
        write_csv(tmp_path / "out.csv", [table, table.assign(y=1)])


def test_write_csv_adds_bom_for_non_ascii_text(tmp_path):
    write_csv(tmp_path / "out.csv", pd.DataFrame({"name": ["Müller"]}))
    assert (tmp_path / "out.csv").read_bytes() == "name\nMüller\n".encode("utf-8-sig")


def test_interrupted_write_preserves_existing_file(tmp_path):
    def generate_chunks():
        yield pd.DataFrame({"x": [1]})
        raise KeyboardInterrupt

    write_text(tmp_path / "out.csv", "old")
    with pytest.raises(KeyboardInterrupt):
        write_csv(tmp_path / "out.csv", generate_chunks())
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_write_refuses_to_overwrite_input(tmp_path):
    source, link = tmp_path / "data.csv", tmp_path / "link.csv"
    source.write_text("data")
    link.symlink_to(source)
    for name in (source, link, tmp_path / "new" / ".." / "data.csv"):
        with pytest.raises(InputError, match="is an input"):
            write_text(name, "lost", inputs=[None, tmp_path / "absent", source])
    assert source.read_text() == "data"


def test_write_preserves_file_permissions(tmp_path):
    path = tmp_path / "new" / "out.txt"
    write_text(path, "first")
    path.chmod(0o600)
    write_text(path, "second")
    assert (path.read_text(), stat.S_IMODE(path.stat().st_mode)) == ("second", 0o600)


def test_write_rejects_invalid_path(tmp_path):
    write_text(tmp_path / "file", "")
    with pytest.raises(InputError, match="is a directory"):
        write_text(tmp_path, "")
    with pytest.raises(InputError, match="part of that path is a file"):
        write_text(tmp_path / "file" / "out", "")


def test_write_csv_formats_rounded_probabilities_without_exponents(tmp_path):
    probabilities = np.r_[0, 1, 0.5, 1e-6, 0.10203, np.random.default_rng(0).random(1000).round(6)]
    write_csv(tmp_path / "out.csv", pd.DataFrame({"share": probabilities}))
    cells = (tmp_path / "out.csv").read_text().split()[1:]
    assert cells[:5] == ["0.0", "1.0", "0.5", "0.000001", "0.10203"]
    assert list(map(float, cells)) == probabilities.tolist()


def test_write_csv_adds_bom_for_non_ascii_last_chunk(tmp_path):
    write_csv(tmp_path / "out.csv", (pd.DataFrame({"name": [name]}) for name in ("Smith", "Müller")))
    assert (tmp_path / "out.csv").read_bytes() == "name\nSmith\nMüller\n".encode("utf-8-sig")
    assert [path.name for path in tmp_path.iterdir()] == ["out.csv"]


@pytest.mark.parametrize("cell", ["\u00a0=1", "\x1c=1", "＝1"])
@pytest.mark.parametrize("dtype", ["str", "category", object])
def test_write_csv_escapes_lone_unicode_formula(tmp_path, cell, dtype):
    write_csv(tmp_path / "out.csv", pd.DataFrame({"x": pd.Series(["a", cell, None], dtype=dtype)}))
    assert read_rows(tmp_path / "out.csv") == [["x"], ["a"], [f"'{cell}"], [""]]
