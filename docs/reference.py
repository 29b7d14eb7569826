"""Writes reference.md from the docstrings of the public interface. `make reference` runs it."""

import inspect
import re
import textwrap
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

import pm_mle as mle

PAGE = Path(__file__).with_suffix(".md")
TOPICS = {
    "Models": ["gaussian", "bernoulli", "regression", "with_flat_priors"],
    "Fitting": ["fit", "fit_each"],
    "Comparing fits": ["compare_fits", "lr_test", "score_test"],
    "The posterior": ["sample", "compare_posterior"],
    "Plots and the report": [*(name for name in mle.__all__ if name.startswith("plot_")), "report"],
    "Files": ["save", "load"],
    "Results": ["Fit", "Fits", "Profile", "Bootstrap", "Finding"],
    "Errors and warnings": [
        *("Error", "ArgumentError", "DataError", "FormulaError", "ModelError", "FitWarning")
    ],
}
_WIDTH = 100
_SECTION = re.compile(r"^(\w[\w ]*)\n-{3,}\n", re.MULTILINE)
_OPENING = """# Reference

Every public name of `pm_mle`, from its docstring. `help(mle.fit)` shows the same, and the
[other pages](../README.md#manual) explain and give examples. `make reference` writes this page."""


def _signature(name: str, function: object) -> str:
    """The call, without its annotations or ``self``."""
    bare = [
        each.replace(annotation=each.empty)
        for each in inspect.signature(function).parameters.values()
        if each.name != "self"
    ]
    lines = textwrap.wrap(f"{name}{inspect.Signature(bare)}", _WIDTH, subsequent_indent="    ")
    return "\n".join(["```py", *lines, "```"])


def _entries(body: str) -> Iterator[str]:
    """A list, with an item for each unindented line and the lines below it."""
    for name, text in re.findall(r"^(\S.*)\n?((?:(?: .*)?\n?)*?)(?=^\S|\Z)", body, re.MULTILINE):
        names = ", ".join(f"`{each}`" for each in name.split(", "))
        item = f"- {names}: {' '.join(text.split())}".removesuffix(": ")
        yield textwrap.fill(item, _WIDTH, subsequent_indent="  ", break_on_hyphens=False)


def _paragraphs(documented: object) -> Iterator[str]:
    """A NumPy-style docstring, as Markdown."""
    summary, *sections = _SECTION.split(inspect.getdoc(documented).replace("``", "`"))
    yield summary.strip()
    for title, body in zip(sections[::2], sections[1::2], strict=True):
        yield f"**{title}**"
        yield f"```pycon\n{body.strip()}\n```" if title == "Examples" else "\n".join(_entries(body))


def _members(cls: type) -> Iterator[str]:
    """A class's own public properties, and then its methods."""
    own = {name: each for name, each in vars(cls).items() if not name.startswith("_")}
    values = [
        f"{name}\n{textwrap.indent(' '.join(_paragraphs(each)), ' ')}"
        for name, each in own.items()
        if isinstance(each, property | cached_property) and each.__doc__
    ]
    if values:
        yield from ("**Properties**", "\n".join(_entries("\n".join(values))))
    for name, each in own.items():
        if inspect.isfunction(each) and each.__doc__:
            yield from (f"#### {cls.__name__}.{name}", _signature(name, each), *_paragraphs(each))


def page() -> str:
    """The text of the reference."""
    index = [
        f"| {topic} | {' '.join(f'[`{name}`](#{_anchor(name)})' for name in names)} |"
        for topic, names in TOPICS.items()
    ]
    parts = [_OPENING, "\n".join(["| for | names |", "|---|---|", *index])]
    for topic, names in TOPICS.items():
        parts.append(f"## {topic}")
        for name in names:
            each = getattr(mle, name)
            if inspect.isclass(each):
                parts += [f"### class {name}", *_paragraphs(each), *_members(each)]
            else:
                parts += [f"### {name}", _signature(f"mle.{name}", each), *_paragraphs(each)]
    return "\n\n".join(parts) + "\n"


def _anchor(name: str) -> str:
    return "class-" * inspect.isclass(getattr(mle, name)) + name.lower()


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
