"""The manual's examples run, and its links lead somewhere."""

import os
import re
import shlex
import tomllib
from pathlib import Path

import matplotlib
import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# Python, and the commands of a console session, which stand after a prompt.
EXAMPLE = re.compile(
    r"^```python\n(?P<code>.*?)^```|^\$ mixtura (?P<command>[^\n]*)", re.MULTILINE | re.DOTALL
)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if EXAMPLE.search(page.read_text())], ids=os.path.basename
)
def test_the_examples_of_a_page_run_in_order(page, tmp_path, monkeypatch, cli):
    monkeypatch.chdir(tmp_path)
    matplotlib.use("agg")
    names = {"__name__": "__main__"}
    for example in EXAMPLE.finditer(page.read_text()):
        if example["code"]:
            exec(compile(example["code"], page.name, "exec"), names)
        else:
            outcome = cli(*shlex.split(example["command"], comments=True))
            assert outcome.code == 0, outcome.err


def list_anchors(page):
    """The anchors that GitHub gives to the headings of `page`."""
    headings = re.findall(r"^#+ (.+)", page.read_text(), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def test_links_lead_to_files_and_headings():
    links = [
        (page.name, page.parent / (path or page.name), anchor)
        for page in [*PAGES, ROOT / "CHANGELOG.md"]
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text())
    ]
    assert links
    broken_links = [
        (name, target.name, anchor)
        for name, target, anchor in links
        if not target.exists() or (anchor and anchor not in list_anchors(target))
    ]
    assert broken_links == []


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text()
    assert [page.name for page in PAGES[1:] if f"docs/{page.name}" not in readme] == []


def test_architecture_lists_the_enforced_layers():
    settings = tomllib.loads((ROOT / "pyproject.toml").read_text())
    layers = settings["tool"]["importlinter"]["contracts"][0]["layers"]
    expected = [layer for layer in reversed(layers) if (ROOT / "src" / "mixtura" / layer).is_dir()]
    text = (ROOT / "docs" / "architecture.md").read_text()
    assert re.findall(r"^\| `(\w+)` \|", text, re.MULTILINE) == expected
