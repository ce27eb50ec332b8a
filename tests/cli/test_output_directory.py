import shutil
from pathlib import Path

import pytest

import mixtura as mx
from mixtura.api import writers
from mixtura.io.manifest import MANIFEST_FILE, format_manifest

MODELS = Path(__file__).parents[1] / "io" / "models"
STUDY = Path(__file__).parents[1] / "study" / "format-1"
IRIS = mx.datasets.DATA_DIRECTORY / "iris.csv"
FIT = ("fit", IRIS, "--k", 2, "--no-assess", "--method", "kmeans")
CLASSIFY = ("classify", IRIS, "--label", "Species", "--model", "linear", "--folds", 0)
SIMULATE = ("simulate", "--max-overlap", 0.1, "--n", 20)
REPORT_END = "<footer>Made by mixtura 0.1.0.</footer>\n</body>\n</html>"
DOCUMENTS = {"report.html": REPORT_END.encode(), "report.docx": b"word", "tables/sizes.csv": b"size\n1\n"}


@pytest.fixture(autouse=True)
def skip_plots(monkeypatch):
    monkeypatch.setattr(writers, "render_documents", lambda *_: dict(DOCUMENTS))


def read_files(directory):
    return {
        path.relative_to(directory).as_posix(): path.read_bytes()
        for path in directory.rglob("*")
        if path.is_file()
    }


@pytest.mark.parametrize(
    ("command", "name", "content"),
    [
        (FIT, "labels.csv", "id,cluster\n1,2\n"),
        (FIT, "model.json", "[1]"),
        (FIT, "report.html", "<p>Mine</p>"),
        (FIT, "report.docx", "My paper"),
        (FIT, "tables/sizes.csv", "size\n1\n"),
        (CLASSIFY, "labels.csv", "id,diagnosis\n1,flu\n"),
        (SIMULATE, "data.csv", "a,b\n1,2\n"),
        (SIMULATE, "model.json", "{}"),
    ],
)
def test_foreign_file_in_directory_is_refused(cli, tmp_path, command, name, content):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text(content)
    outcome = cli(*command, "--out", tmp_path)
    assert outcome.code == 2
    assert f"{name} is not an earlier output" in outcome.err
    assert read_files(tmp_path) == {name: content.encode()}


def test_named_file_is_replaced_only_if_earlier_output(cli, tmp_path):
    cli(*FIT, "--out", tmp_path / "fit")
    commands = [
        ("predict", tmp_path / "fit", IRIS),
        SIMULATE,
        ("distances", IRIS),
        ("distances", IRIS, "--mds", 2),
    ]
    for index, command in enumerate(commands):
        path = tmp_path / f"{index}.csv"
        assert [cli(*command, "--out", path).code for _ in range(2)] == [0, 0]
        path.write_text("name,cluster\nAda,1\n")
        assert cli(*command, "--out", path).code == 2
        assert path.read_text() == "name,cluster\nAda,1\n"


def test_earlier_result_is_replaced_unless_extended(cli, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    for command in (FIT, CLASSIFY, (*FIT[:-1], "ward", "--variables"), (*FIT[:-1], "gaussian"), FIT):
        assert cli(*command, "--out", tmp_path).code == 0
    assert set(read_files(tmp_path)) == {"labels.csv", "model.json", "notes.txt", MANIFEST_FILE, *DOCUMENTS}
    (tmp_path / "labels.csv").write_text("row,cluster,my comment\n2,1,check\n")
    assert cli(*FIT, "--out", tmp_path).code == 2


def test_obsolete_document_is_deleted_and_edited_document_is_kept(cli, tmp_path, monkeypatch):
    cli(*FIT, "--out", tmp_path)
    monkeypatch.delitem(DOCUMENTS, "tables/sizes.csv")
    (tmp_path / "tables" / "mine.csv").write_text("mine")
    assert cli(*FIT, "--out", tmp_path).code == 0
    assert list(read_files(tmp_path / "tables")) == ["mine.csv"]
    (tmp_path / "report.docx").write_text("my edits")
    assert "was edited since" in cli(*FIT, "--out", tmp_path).err
    assert (tmp_path / "report.docx").read_text() == "my edits"


def test_manifest_cannot_list_other_files(cli, tmp_path):
    (tmp_path / "notes.txt").write_bytes(b"mine")
    manifest = format_manifest({"report.docx": b"mine"}).replace(b"report.docx", b"notes.txt")
    (tmp_path / MANIFEST_FILE).write_bytes(manifest)
    assert cli(*FIT, "--out", tmp_path).code == 0
    assert (tmp_path / "notes.txt").read_bytes() == b"mine"


def test_released_result_is_replaced(cli, tmp_path):
    shutil.copy(MODELS / "cli-kmeans-1.json", tmp_path / "model.json")
    (tmp_path / "labels.csv").write_text("id,cluster,group\n7,1,1\n")
    (tmp_path / "report.html").write_text(REPORT_END)
    assert cli(*FIT, "--out", tmp_path).code == 0
    assert (tmp_path / "labels.csv").read_text().startswith("row,cluster\n")


@pytest.mark.parametrize("command", [FIT, SIMULATE])
def test_study_directory_is_refused(cli, tmp_path, command):
    shutil.copy(STUDY / "study.json", tmp_path)
    assert "holds a study" in cli(*command, "--out", tmp_path).err
    assert list(read_files(tmp_path)) == ["study.json"]


def test_save_refuses_model_saved_by_user(tmp_path, iris):
    mx.save(mx.KMeans(2).fit(iris), tmp_path / "model.json")
    with pytest.raises(mx.InputError, match="not an earlier output"):
        mx.cluster(iris, k=2, method="kmeans", assess=False).save(tmp_path)
