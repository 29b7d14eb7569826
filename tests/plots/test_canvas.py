"""Figures keep text as text, leave pyplot alone, and show once in a notebook."""

import io
import re
from xml.etree import ElementTree

import matplotlib
import matplotlib.pyplot as plt
import nbformat
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from nbclient import NotebookClient

import pm_mle as mle
from pm_mle.plots import canvas

NAME = r"_cost $\frac$ <b>"


@pytest.mark.parametrize(
    "plot", [mle.plot_fit, mle.plot_pair, mle.plot_profile, mle.plot_estimates]
)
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


@settings(max_examples=60, derandomize=True, deadline=None)
@given(
    st.lists(st.text("abC", min_size=1, max_size=12), min_size=1, max_size=5), st.integers(15, 40)
)
def test_a_label_breaks_between_its_words(words, width):
    text = ":".join(f"{word}[T.{word}]" for word in words)
    wrapped = canvas.label(text, width + 2, 10)
    assert wrapped.replace("\n", "") == text
    assert re.findall(r"\w+", wrapped) == re.findall(r"\w+", text)


def test_a_crowded_panel_of_outcomes_shows_them_and_the_rarest(rng):
    x = rng.normal(size=2000)
    fit = mle.fit(mle.bernoulli("y ~ x", {"x": x, "y": np.arange(2000) < 3}))
    (marks,) = (line for line in mle.plot_fit(fit).axes[0].lines if line.get_label() == "data")
    assert set(marks.get_xdata()[marks.get_ydata() == 1]) == set(x[:3])
    assert np.ptp(marks.get_xdata()) == pytest.approx(np.ptp(x), rel=0.01)
