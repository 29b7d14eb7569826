"""The manual's examples run, and show what they say."""

import re
import shlex

import pytest

import pm_mle as mle
from docs import reference
from pm_mle.cli import main
from tests.references import ROOT
from tests.support import kinds

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
PART = re.compile(r"^## (.+?)$|^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)
SHELL = re.compile(r"^```(?:console|sh|bash)\n(.*?)^```", re.MULTILINE | re.DOTALL)
# A command, and the lines shown below it, each of which starts a line of its output.
COMMAND = re.compile(r"^(?:\$ )?pm-mle (.*)\n((?:(?!\$ |pm-mle ).*\n)*)", re.MULTILINE)


def commands(page):
    blocks = SHELL.findall(page.read_text())
    return [found for block in blocks for found in COMMAND.findall(block.replace("\\\n", ""))]


@pytest.fixture
def scratch(tmp_path, monkeypatch):
    """A folder that looks like the checkout, so that the examples' files are left elsewhere."""
    for folder in ("models", "tests"):
        (tmp_path / folder).symlink_to(ROOT / folder)
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("page", [p for p in PAGES if commands(p)], ids=lambda p: p.name)
def test_commands(page, scratch, capsys):
    for command, shown in commands(page):
        stated = re.search(r"# exit code (\d)", command)
        assert main(shlex.split(command, comments=True)) == (int(stated[1]) if stated else 0)
        output = "\n" + capsys.readouterr().out
        for line in shown.splitlines():
            assert f"\n{line}" in output


@pytest.mark.parametrize(
    "page", [p for p in PAGES if "```python" in p.read_text()], ids=lambda p: p.name
)
def test_examples(page, scratch):
    names, section = {}, None
    for heading, code in PART.findall(page.read_text()):
        section = heading or section
        exec(code, names)
        if code and section and page.name == "findings.md":
            assert kinds(names["result"]) == [section]
    assert "mle" in names


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.+)$", target.read_text(), re.MULTILINE)
            assert anchor in [heading.lower().replace(" ", "-") for heading in headings]


def test_the_reference_is_current():
    assert reference.PAGE.read_text() == reference.page(), "Run `make reference`."
    assert sorted(name for names in reference.TOPICS.values() for name in names) == mle.__all__
