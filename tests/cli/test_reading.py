import subprocess
import sys
from dataclasses import asdict

import pytest
import typer
from typer.testing import CliRunner

from mixtura.analysis.options import ColumnOptions, FileOptions
from mixtura.cli.options import FileArgument, expand_option_groups, read_with_notes
from mixtura.io.roles import decide_roles

app = typer.Typer()


@app.command()
@expand_option_groups
def show(
    file: FileArgument, file_options: FileOptions, column_options: ColumnOptions, truth: str | None = None
):
    table = read_with_notes(file, file_options)
    schema = decide_roles(table, **asdict(column_options), reserved=[truth], treat_as="measurements")
    print(schema.prepare(table).to_dict("list"))


@pytest.fixture
def run():
    content = "Title\nx;y;z;k\n1,5;-99;7;1\n2,5;4;8;2\n0;0;0;0\n"
    return lambda *arguments: CliRunner().invoke(app, ["-", *arguments], input=content)


def test_options_are_passed_to_reader(run):
    result = run("--missing", "-99", "--ignore", "Z", "--skip-rows", "5-6", "--truth", "k")
    assert result.stdout == "{'x': [1.5, 2.5], 'y': [nan, 4.0]}\n"
    assert "Note: Skipped what stands above the table" in result.stderr


def test_invalid_skip_rows_raises_input_error(run):
    assert "--skip-rows takes rows such as" in str(run("--skip-rows", "last").exception)


def test_cli_import_does_not_load_numpy():
    script = "import sys, mixtura.cli.app; sys.exit('numpy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
