"""A summary of the rows keeps its fitted value in a prediction.

Expected values: the predictions for the same rows as they were fitted.
"""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from numpy.testing import assert_allclose

import pm_mle as mle
from tests.support import quiet_fit

YEARS = np.array([1987, 1981, 1999, 1990, 1984, 1995, 2003, 1992, 1988])
GROUPS = np.arange(9) % 3
Y = np.array([3.0, 1, 9, 5, 2, 8, 12, 4, 6])


def group_means(t, g):
    return (pt.zeros(3)[g].inc(t) / pt.zeros(3)[g].inc(1))[g]


TERMS = {
    "least": lambda t, g, b: b * (t - t.min()),
    "first": lambda t, g, b: b * (t - t[0]),
    "last": lambda t, g, b: b * (t - t[t.shape[0] - 1]),
    "total": lambda t, g, b: b * (9 * t - t.sum()),
    "place": lambda t, g, b: b * (t - t[t.argmax()]) * t.argmin(),
    "middle": lambda t, g, b: b * (t - pt.sort(t)[t.shape[0] // 2]),
    "median": lambda t, g, b: b * (t > pt.median(t)),
    "truth": lambda t, g, b: b * pt.switch((t > 2000).any(), t - 1990, 0),
    "count": lambda t, g, b: b * (t - 1990) / t.shape[0],
    "count of a subset": lambda t, g, b: b * (t - 1990) / t[t > 1989].size,
    "levels": lambda t, g, b: b * (t - 1990) * pt.unique(g).size,
    "filled": lambda t, g, b: b * (t - pt.full(t.shape, t.mean())),
    "filled with the count": lambda t, g, b: b * (t - 1990) / pt.alloc(t.size, t.size),
    "ones": lambda t, g, b: pt.stack([pt.ones(t.shape[0]), t - t.max()], axis=1) @ [0, 1] * b,
    "reshaped": lambda t, g, b: b * (t - t.min()).reshape((t.shape[0], 1)).ravel(),
    "group means": lambda t, g, b: b * (t - group_means(t, g)),
    "baselines by a stride": lambda t, g, b: b * (t - t[::3][g]),
    "baselines by a mask": lambda t, g, b: b * (t - t[t > 1994][g]),
    "means of runs": lambda t, g, b: b * (t - t.reshape((-1, 3)).mean(axis=1)[g]),
    "inner product": lambda t, g, b: b * (t - 1990) / pt.sqrt((t - 1990) @ (t - 1990)),
    "with parameters": lambda t, g, b: b * t - (b * t).mean(),
    "softmax": lambda t, g, b: b * pt.special.softmax(t / 9, axis=0),
    "a sort within rows": lambda t, g, b: b * pt.sort(pt.stack([t - 1990, g], axis=1))[:, 0],
}


def fitted(term, family=pm.Normal):
    with pm.Model():
        mean = pm.Flat("a") + term(pm.Data("t", YEARS), pm.Data("g", GROUPS), pm.Flat("b"))
        family("y", mean, 1, observed=Y)
        return quiet_fit()


@pytest.mark.parametrize("name", TERMS)
def test_some_rows_are_predicted_as_they_were_fitted(name):
    fit = fitted(TERMS[name])
    for some in ([4], [7, 2, 3], [4] * 9):
        new = fit.predict({"t": YEARS[some], "g": GROUPS[some]})
        assert_allclose(new, fit.predict().iloc[some], rtol=1e-7)


@pytest.mark.parametrize("name", ["least", "count", "with parameters"])
def test_new_observations_lie_around_the_same_mean(name):
    fit = fitted(TERMS[name], pm.Logistic)
    expected = fit.predict(interval="prediction").iloc[[7, 2]]
    new = fit.predict({"t": YEARS[[7, 2]]}, interval="prediction")
    # The ends are quantiles of random draws. A summary taken again would move them much further.
    assert_allclose(new, expected, atol=0.6)


def test_the_length_of_a_dimension_keeps_its_fitted_value():
    with pm.Model(coords={"row": range(9)}) as model:
        share = pm.Data("t", YEARS - 1980, dims="row") / model.dim_lengths["row"]
        pm.Normal("y", pm.Flat("b") * share, 1, observed=Y, dims="row")
        fit = mle.fit()
    assert_allclose(fit.predict({"t": YEARS[:2] - 1980}), fit.predict()[:2])


def test_a_lag_runs_over_the_new_rows():
    fit = fitted(lambda t, g, b: b * pt.concatenate([[1990], t[:-1]]))
    a, b = fit.params
    for new in (YEARS[::-1], YEARS[:3]):
        assert_allclose(fit.predict({"t": new}).estimate, a + b * np.r_[1990, new[:-1]])


def test_a_fraction_may_take_the_place_of_an_integer():
    fit = fitted(lambda t, g, b: b * pt.stack([t, g], axis=1).max(axis=1))
    a, b = fit.params
    assert_allclose(fit.predict({"t": [1990.5], "g": [1]}).estimate, a + b * 1990.5)


@pytest.mark.parametrize(
    "term",
    [
        lambda t, g, b: b * t.argsort().argsort(),
        lambda t, g, b: b * pt.sort(t),
        lambda t, g, b: b * pt.unique(t, return_inverse=True)[1],
    ],
)
def test_a_rank_among_other_rows_is_refused(term):
    with pytest.raises(mle.ModelError, match="ranks"):
        fitted(term).predict({"t": YEARS[:2]})


@pytest.mark.parametrize(
    "term",
    [
        lambda t, g, b: b * (t[:, None] > t).sum(axis=1),
        lambda t, g, b: b * pt.linalg.qr(t[:, None] - 1990.0, mode="economic")[0][:, 0],
    ],
)
def test_rows_that_depend_on_all_the_others_are_refused(term):
    with pytest.raises(mle.ModelError, match="depends on the other rows"):
        fitted(term).predict({"t": YEARS[:3], "g": GROUPS[:3]})
