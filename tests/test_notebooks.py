"""The notebooks run, which checks their own assertions, and are committed in a clean state."""

import json
import re

import nbformat
import pytest

from notebooks.running import METADATA, NOTEBOOKS, executed

PATH = re.compile(r"/(home|Users|root|tmp|usr|opt|var|work)/|site-packages|\b[A-Z]:\\\\")
each_notebook = pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)


def outputs(notebook):
    return [output for cell in notebook.cells for output in cell.get("outputs", ())]


def layout(notebook):
    """Which cells show something, and whether it is a picture."""
    return [
        ["image/png" in output.get("data", ()) for output in cell.get("outputs", ())]
        for cell in notebook.cells
    ]


def noise(notebook):
    found = []
    for output in outputs(notebook):
        shown = {kind: text for kind, text in output.get("data", {}).items() if kind != "image/png"}
        text = json.dumps([output.get("text"), shown])
        failed = output.output_type == "error" or output.get("name") == "stderr"
        found += [text] * bool(failed or PATH.search(text) or re.search("Warning|widget", text))
    return found


@each_notebook
def test_it_runs_quietly_and_shows_what_was_committed(path):
    fresh = executed(path)
    assert noise(fresh) == []
    assert layout(fresh) == layout(nbformat.read(path, as_version=4))


@each_notebook
def test_it_is_committed_with_clean_outputs(path):
    notebook = nbformat.read(path, as_version=4)
    nbformat.validate(notebook)
    counts = [cell.execution_count for cell in notebook.cells if cell.cell_type == "code"]
    assert counts == list(range(1, len(counts) + 1))
    assert any(map(any, layout(notebook)))
    assert noise(notebook) == []
    assert not any(PATH.search(cell.source) for cell in notebook.cells)
    assert notebook.metadata == METADATA
    assert path.stat().st_size < 300_000
