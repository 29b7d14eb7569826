"""The forest plot shows a table's own numbers."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import pm_mle as mle
from pm_mle.plots import canvas
from tests.answers.tables import TABLE, scattered
from tests.references import table
from tests.support import quiet_fit


@pytest.fixture(scope="module")
def fit():
    return mle.fit(mle.bernoulli("hit ~ g + t", TABLE))


def intervals(ax, colour):
    """Each row's ends, and then its centre."""
    drawn = [line.get_xdata() for line in ax.lines if line.get_color() == colour]
    return np.concatenate(drawn).reshape(-1, 3)


def labels(ax):
    return [tick.get_text() for tick in ax.get_yticklabels()]


def test_ratios_have_both_intervals_on_a_log_axis_under_headings(fit):
    found = fit.contrasts("g", by="h", kind="ratio", idata=scattered(fit, 4000)[0], ci_prob=0.9)
    (ax,) = (figure := mle.plot_estimates(found)).axes
    assert_allclose(intervals(ax, canvas.MLE), found[["conf_low", "conf_high", "estimate"]])
    assert_allclose(intervals(ax, canvas.POSTERIOR), found[["cred_low", "cred_high", "mean"]])
    assert labels(ax) == ["h: u", "g: b / a", "g: c / a", "h: v", "g: b / a", "g: c / a"]
    assert (ax.get_xscale(), ax.lines[-1].get_xdata()[0]) == ("log", 1)
    assert all("90%" in text.get_text() for text in figure.legends[0].texts)


def test_a_fit_shows_its_slopes_with_profile_intervals(fit):
    idata, draws = scattered(fit)
    (ax,) = mle.plot_estimates(fit, idata, exponentiate=True).axes
    assert labels(ax) == ["g[T.b]", "g[T.c]", "t"]
    assert_allclose(intervals(ax, canvas.MLE)[:, :2], fit.confint(exponentiate=True)[1:], 1e-6)
    assert_allclose(intervals(ax, canvas.POSTERIOR)[:, 2], np.exp(draws["beta"]).mean(axis=0)[1:])


def test_what_is_infinite_or_undetermined_is_said_in_words():
    fit = quiet_fit(mle.bernoulli("HG ~ NV + PI + EH", table("endometrial")))
    (ax,) = mle.plot_estimates(fit).axes
    assert ax.texts[0].get_text() == "∞ (1.28 to ∞)"
    assert [line.get_marker() for line in ax.lines].count(">") == 1
    (ax,) = mle.plot_estimates(fit.means("NV")).axes
    assert ax.texts[1].get_text() == "1.00 (no interval)"
    (ax,) = mle.plot_estimates(fit.means("NV") * np.nan).axes
    assert [text.get_text() for text in ax.texts] == ["not determined"] * 2


def test_refusals(fit):
    for arguments, message in (
        ((fit.means("g"), scattered(fit)[0]), "'idata' cannot apply"),
        ((fit.predict(),), "lacks 'conf_low' and 'conf_high'"),
        ((fit.means("g")[:0],), "from 1 to 200 rows"),
        ((fit.params,), "not a Series"),
    ):
        with pytest.raises(mle.ArgumentError, match=message):
            mle.plot_estimates(*arguments)
