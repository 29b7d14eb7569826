"""Zeros on a logarithmic axis. Expected values: NumPy's least squares."""

import numpy as np
import pytest

import pm_mle as mle
from pm_mle.plots.log_axis import suits_log_axis
from tests.plots.reading import dots, line
from tests.support import quiet_fit


def test_a_control_dose_has_a_place_of_its_own():
    dose = np.repeat([0, 0.01, 0.1, 1, 10], 3)
    y = 1 / (1 + dose) + 0.05 * np.cos(np.arange(15))
    fit = quiet_fit(mle.gaussian("y ~ I(1 / (1 + dose))", {"dose": dose, "y": y}))
    (ax,) = mle.plot_fit(fit).axes
    np.testing.assert_array_equal(dots(ax), [dose, y])
    assert [text.get_text() for text in ax.get_xticklabels()] == ["0", "0.01", "0.1", "1", "10"]
    steps = np.diff(ax.xaxis.get_transform().transform(np.unique(dose)))
    np.testing.assert_allclose(steps[1:], steps[1])
    x, curve = line(ax, "MLE")
    assert ax.get_xlim()[0] < x[0] < 0 < x[1] < x[3] == 0.01
    assert np.isnan(x[2])
    np.testing.assert_allclose(curve[:2], np.polyfit(1 / (1 + dose), y, 1).sum())


@pytest.mark.parametrize(
    ("values", "suits"),
    [
        ([0, 0.1, 1, 10], True),
        (2.0 ** np.arange(8), True),
        (np.arange(200), False),
        ([0, 1, 25, 50, 75, 100], False),
        ([-1, 0.1, 1, 1000], False),
    ],
)
def test_which_values_get_a_log_axis(values, suits):
    assert suits_log_axis(np.array(values), np.array(values)) == suits
