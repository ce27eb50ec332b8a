import re
import shutil
import sys
from pathlib import Path

import pandas as pd
import pytest

DESIGN = """
title = "<script>alert(1)</script>"
replicates = 50

[grid]
n_components = 3
n_features = [2, 3]
average_overlap = [0.01, 0.05, 0.1, 0.15]
n_samples = 60

[methods]
kmeans = { parameters = { n_init = 2 } }
'=1+$\\x{$' = { use = "local_methods:split_at_mean", parameters = { column = 1 }, k_known = false }
broken = "local_methods.broken"

[published]
table = "published.csv"
method = "kmeans"
source = "Somebody (2020)"
"""
MODULE = """
def split_at_mean(X, column):
    print("debug output")
    return X[:, column] > X[:, column].mean()

def broken(X):
    raise RuntimeError("<b>no</b>")
"""


def test_study_runs_from_toml(cli, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path.copy())
    (tmp_path / "design.toml").write_text(DESIGN, encoding="utf-8-sig")
    (tmp_path / "local_methods.py").write_text(MODULE)
    (tmp_path / "published.csv").write_text("n_features,average_overlap,ari\n3,0.05,0.5\n")
    out = tmp_path / "out"
    outcome = cli("study", tmp_path / "design.toml", "--out", out, "--replicates", 6, "--jobs", 1, "--json")
    assert [method["failures"] for method in outcome.json["methods"]] == [0, 0, 48]
    assert "broken failed in 48 of 48" in outcome.err

    results, summary = pd.read_csv(out / "results.csv"), pd.read_csv(out / "summary.csv")
    assert list(summary["method"].unique()) == ["kmeans", "'=1+$\\x{$", "broken"]
    medians = results.groupby(["method", "n_features", "average_overlap"], sort=False)["ari"].median()
    assert list(summary["median_ari"]) == pytest.approx(list(medians), nan_ok=True)
    assert outcome.json["gap_to_published"] == pytest.approx(abs(medians["kmeans", 3, 0.05] - 0.5))

    page = (out / "report.html").read_text(encoding="utf-8")
    assert "<script" not in page
    assert "RuntimeError: &lt;b&gt;no" in page
    assert f"{medians['kmeans', 3, 0.05]:.3f} (0.500)" in page
    assert page.count("Shapiro-Wilk") == 8
    assert re.findall(r'(?:src|href)="(.{10})', page) == ["data:image"] * 4


def test_quick_preset_runs_every_method(cli):
    outcome = cli("study", "quick", "--replicates", 1, "--jobs", 1)
    rows = re.findall(r"^  (\S+) +(0\.\d+) .* (\d+)$", outcome.out, re.MULTILINE)
    assert len(rows) == 6
    assert all(float(ari) > 0.5 and failures == "0" for _, ari, failures in rows)


def test_report_renders_with_one_replicate(cli, tmp_path):
    design = tmp_path / "design.toml"
    design.write_text('methods = ["kmeans"]\ngrid = { n_components = 2, n_features = 2, max_overlap = 0.1 }')
    assert cli("study", design, "--replicates", 1, "--out", tmp_path).code == 0
    assert "No model was fitted" in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_version_warning_is_printed_as_note(cli, tmp_path):
    design = tmp_path / "design.toml"
    design.write_text(
        "grid = { n_components = 2, n_features = [2, 3], max_overlap = 0.1, n_samples = 40 }\n"
        "methods.kmeans.parameters.n_init = 2"
    )
    out = shutil.copytree(Path(__file__).parents[1] / "study" / "format-1", tmp_path / "out")
    outcome = cli("study", design, "--replicates", 2, "--out", out)
    assert outcome.code == 0
    assert "created by mixtura 0.1.0" in " ".join(outcome.err.split())
    assert "DataWarning" not in outcome.err


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (None, "neither a directory, a TOML file nor a preset: many-clusters, quick, two-clusters"),
        ("grid = ", "is not TOML"),
        ("replicate = 3", "unknown key 'replicate'"),
        ("[grid]", "needs methods"),
        ("[grid]\n[methods.kmeans]\nn_init = 3", "[methods.kmeans] has the unknown key 'n_init'"),
        ('methods = ["kmeans"]\n[grid]\nn_components = 2\nn_features = 2', "average_overlap"),
    ],
)
def test_invalid_design_exits_without_creating_directory(cli, tmp_path, text, message):
    if text:
        (tmp_path / "design.toml").write_text(text)
    outcome = cli("study", tmp_path / "design.toml", "--out", tmp_path / "out")
    assert (outcome.code, outcome.out) == (2, "")
    assert message in outcome.err
    assert not (tmp_path / "out").exists()
