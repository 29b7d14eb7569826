"""The panels of `fit_each`. The lines are checked against `numpy.polyfit`."""

import numpy as np
import pandas as pd
import pytest

import pm_mle as mle
from pm_mle.plots import grid, plate
from tests.plots.reading import dots, line, texts

pytestmark = pytest.mark.filterwarnings("ignore::pm_mle.FitWarning")

DOSES = [0, 0.01, 0.1, 1, 10, 100]
ROWS = pd.DataFrame(
    {
        "dose": [*DOSES, 1, 1, 100, 100, *DOSES],
        "y": [1, 3, 2, 4, 6, 30, 5, 6, 9, 11, 2, 3, 0, 5, 4, 7.0],
        "g": ["$a^$"] * 6 + ["two doses"] * 4 + ["zero"] * 6,
    }
)
GOOD = ROWS[ROWS.y > 0]


@pytest.fixture(scope="module")
def fits():
    return mle.fit_each(mle.gaussian("log(y) ~ dose", GOOD), by="g", data=ROWS, progressbar=False)


@pytest.fixture(scope="module")
def figure(fits):
    return mle.plot_fit(fits)


def test_each_level_has_its_points_and_its_line(figure):
    for ax, (_, own) in zip(figure.axes, GOOD.groupby("g"), strict=True):
        np.testing.assert_allclose(dots(ax), [own.dose, np.log(own.y)])
    for ax, level in zip(figure.axes, ["$a^$", "two doses"], strict=False):
        own, (x, y) = ROWS[ROWS.g == level], line(ax, "MLE")
        expected = np.polyval(np.polyfit(own.dose, np.log(own.y), 1), x)
        np.testing.assert_allclose(y[x > 0.005], expected[x > 0.005], rtol=1e-6)


def test_the_axes_are_alike_and_keep_the_control(figure):
    ((scale, (left, _), _),) = {(a.get_xscale(), a.get_xlim(), a.get_ylim()) for a in figure.axes}
    assert scale == "symlog"
    assert left < 0


def test_names_stay_text_and_an_error_is_marked(figure):
    assert r"\$a^\$" in texts(figure)
    assert [[text.get_text() for text in ax.texts] for ax in figure.axes] == [[], [], ["error"]]


@pytest.mark.parametrize(
    ("levels", "titles"), [(["zero", "two doses"], ["zero", "two doses"]), ("zero", ["zero"])]
)
def test_levels_are_chosen(fits, levels, titles):
    assert [ax.get_title("left") for ax in mle.plot_fit(fits, levels=levels).axes] == titles


def test_too_many_levels_are_cut_with_a_note(fits, monkeypatch):
    monkeypatch.setattr(grid, "_MAX_PANELS", 1)
    assert "the first 1 of 3; levels=" in texts(mle.plot_fit(fits))


def test_wells_lie_as_on_their_plate():
    assert plate.as_on_plate(["B10", "B9", "C10"]).tolist() == [[0, 1], [0, 0], [1, 1]]
    assert plate.as_on_plate([("A", 1.0), ("B", 2.0)]).tolist() == [[0, 0], [1, 1]]
    for others in (["A1", "H12"], ["A1", "B1"], ["A1", "A01", "B2"], ["A1", "B2", "blank"]):
        assert plate.as_on_plate(others) is None
    assert plate.in_order(96).max(axis=0).tolist() == [7, 11]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"levels": ["b"]}, "levels has 'b'"),
        ({"levels": []}, "empty"),
        ({"x": "dos"}, "Did you mean 'dose'"),
        ({"x": ROWS.dose}, "the name of a covariate"),
        ({"idata": object()}, "one level"),
    ],
)
def test_bad_arguments_are_refused(fits, arguments, cause):
    with pytest.raises(mle.ArgumentError, match=cause):
        mle.plot_fit(fits, **arguments)


def test_what_has_no_grid_is_refused(fits):
    with pytest.raises(mle.ArgumentError, match="single fit"):
        mle.plot_fit(fits["two doses"], levels=["zero"])
    with pytest.raises(mle.ModelError, match="no covariate"):
        mle.plot_fit(mle.fit_each(mle.gaussian("y ~ 1", ROWS), by="g"))
