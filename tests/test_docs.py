"""The manual's examples run, and show what they say."""

import re

import pytest

from tests.references import ROOT
from tests.support import kinds

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
PART = re.compile(r"^## (.+?)$|^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize(
    "page", [p for p in PAGES if "```python" in p.read_text()], ids=lambda p: p.name
)
def test_examples(page, monkeypatch):
    monkeypatch.chdir(ROOT)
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
