"""The manual's examples run, and show what they say."""

import re
import shlex

import numpy as np
import pytest
from numpy.testing import assert_allclose

import pm_mle as mle
from docs import reference
from pm_mle.cli import main
from tests.references import ROOT, table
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


def test_the_first_pages_quote_what_the_package_gives():
    births = table("birthwt")
    model = mle.bernoulli("low ~ smoke + lwt + race", births, priors="weak")
    fit, idata = mle.fit(model), mle.sample(model, random_seed=1, progressbar=False)
    readme, start = ((ROOT / page).read_text() for page in ("README.md", "docs/getting-started.md"))

    def agrees(text, estimates, sampled, sd, unit):
        """Another processor may take other draws, which moves a percentile by under 0.2 SD."""
        quoted = np.array(re.findall(r"\d+\.\d+", text), dtype=float)
        assert_allclose(quoted[: len(estimates)], estimates, rtol=0, atol=unit / 2)
        assert_allclose(quoted[len(estimates) :], sampled, rtol=0, atol=unit / 2 + 0.2 * sd)

    own, drawn = ["estimate", "conf_low", "conf_high"], ["mean", "cred_low", "cred_high"]
    ratio = fit.contrasts("smoke", kind="ratio", idata=idata).iloc[0]
    lines = re.search(r"\| maximum likelihood.*\n.*", readme)[0]
    agrees(lines, ratio[own], ratio[drawn], ratio["sd"], 0.01)
    risks = fit.means("smoke", idata=idata)
    for level, row in risks.iterrows():
        line = re.search(rf"^{level} .*", start, re.MULTILINE)[0]
        agrees(line, row.iloc[:4], row.iloc[4:], row["sd"], 0.01)
    no, yes = 100 * risks["estimate"]
    # The quotation is from the command, whose seed is 0.
    commands = mle.sample(model, random_seed=0, progressbar=False)
    gap = 100 * fit.contrasts("smoke", idata=commands).iloc[0]
    quote = re.search(r"^> .*\n> .*", start, re.MULTILINE)[0]
    agrees(quote, [yes, no, *gap[own]], gap[drawn[1:]], gap["sd"], 0.1)
    smoke, weight = fit.params[["smoke", "lwt"]]
    for words in (
        f"adds {smoke:.2f} to the log odds, so it multiplies the odds by exp({smoke:.2f}) = "
        f"{np.exp(smoke):.1f}",
        f"takes {-weight:.3f} off",
        f"at {no:.0f}% if none of these mothers smoked, and at {yes:.0f}% if all did",
        f"the risk ratio, {ratio['estimate']:.1f}\n",
        f"has {len(births)} births",
    ):
        assert words in start
    assert set(mle.compare_posterior(fit, idata)["verdict"]) == {"they agree"}
