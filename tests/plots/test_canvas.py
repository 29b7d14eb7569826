"""Figures keep text as text, leave pyplot alone, and show once in a notebook."""

import io
from xml.etree import ElementTree

import matplotlib
import matplotlib.pyplot as plt
import nbformat
import pytest
from nbclient import NotebookClient

import pm_mle as mle

NAME = r"_cost $\frac$ <b>"


@pytest.mark.parametrize("plot", [mle.plot_fit, mle.plot_pair, mle.plot_profile])
def test_labels_stay_text_and_pyplot_is_untouched(rng, plot):
    x = rng.normal(5, 1, 20)
    fit = mle.fit(mle.gaussian(f"y ~ `{NAME}`", {NAME: x, "y": rng.normal(x)}))
    settings, figures = matplotlib.rcParams.copy(), plt.get_fignums()
    figure = plot(fit)
    assert (matplotlib.rcParams.copy(), plt.get_fignums()) == (settings, figures)
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        figure.savefig(buffer := io.BytesIO(), format="svg")
    assert NAME in ElementTree.fromstring(buffer.getvalue()).itertext()


def test_a_notebook_shows_a_plot_once_with_or_without_pyplot():
    cells = [
        "import pm_mle as mle\n"
        "fit = mle.fit(mle.gaussian('y ~ x', {'x': [1, 2, 3, 4], 'y': [2, 1, 4, 5]}))\n"
        "mle.plot_fit(fit)",
        "import matplotlib.pyplot as plt\nplt.close(plt.figure())\nmle.plot_fit(fit)",
        "figure = mle.plot_fit(fit)",
        "figure.show()",
    ]
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, cells)))
    NotebookClient(notebook, timeout=120).execute()
    images = [sum("image/png" in o.get("data", ()) for o in c.outputs) for c in notebook.cells]
    assert images == [1, 1, 0, 1]
