"""Profile intervals of awkward curves, against dense grids of NumPy's and SciPy's least squares."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats

import pm_mle as mle
from tests.references import ROOT
from tests.support import quiet_fit

ENDS = ["conf_low", "conf_high"]


def cut_off(least, df):
    return least * (1 + stats.f.ppf(0.95, 1, df) / df)


@pytest.mark.filterwarnings("ignore::pm_mle.FitWarning")
def test_a_knot_holds_every_value_inside_the_cut_off():
    x = np.arange(30.0)
    y = 1 + 0.5 * x + 0.5 * np.maximum(x - 15, 0) + np.random.default_rng(3).normal(0, 1.5, 30)
    params = {"a": 1, "b": 0.5, "c": 0.5, "m": 14.5}
    model = mle.gaussian("y ~ a + b * x + c * maximum(x - m, 0)", {"x": x, "y": y}, params=params)
    fit, knots = mle.fit(model), np.linspace(1, 28, 1351)
    squares = np.array(
        [np.linalg.lstsq(np.c_[x**0, x, np.maximum(x - m, 0)], y)[1][0] for m in knots]
    )
    inside = knots[squares < cut_off(squares.min(), 26)]
    for table in (fit.confint("m"), fit.derived("m")):
        low, high = table[ENDS].iloc[0]
        assert low <= inside[0]
        assert_allclose(high, inside[-1], atol=0.03)


@pytest.mark.filterwarnings("ignore::pm_mle.FitWarning")
def test_an_interval_beside_a_runaway():
    """The second curve is flat, so its centre runs away. The first has parameters of its own."""
    x, rng = np.linspace(-9, -4.5, 10), np.random.default_rng(2)
    active, flat = 100 / (1 + 10 ** (-7 - x)) + rng.normal(0, 6, 10), rng.normal(0, 6, 10)
    flat[-1] += 15
    data = {"x": np.tile(x, 2), "g": np.arange(20) // 10, "y": np.r_[active, flat]}
    params = {"t": np.full(2, 100.0), "e": np.full(2, -7.0)}
    model = mle.gaussian(
        lambda x, g, t, e: t[g] / (1 + 10 ** (e[g] - x)), data, response="y", params=params
    )
    fit = mle.fit(model)
    assert not fit.converged

    def squares(y, centre):
        return np.linalg.lstsq(1 / (1 + 10 ** (centre - x[:, None])), y)[1][0]

    best = optimize.minimize_scalar(lambda e: squares(active, e), (-8, -7, -6))
    rest = squares(flat, 8.0)
    wanted = cut_off(best.fun + rest, 16) - rest
    ends = [optimize.brentq(lambda e: squares(active, e) - wanted, best.x, far) for far in (-9, -5)]
    for table in (fit.confint("e[0]"), fit.derived("e[0]")):
        assert_allclose(table[ENDS].iloc[0], ends, atol=1e-4)


def test_two_exponentials():
    x = np.linspace(0, 10, 60)
    y = 3 * np.exp(-x / 0.8) + 2 * np.exp(-x / 4) + np.random.default_rng(0).normal(0, 0.05, 60)
    params = {"a": 3, "s": 0.8, "b": 2, "t": 4}
    model = mle.gaussian("y ~ a * exp(-x / s) + b * exp(-x / t)", {"x": x, "y": y}, params=params)
    fit = mle.fit(model)

    def profile(t):
        def squares(s):
            return np.linalg.lstsq(np.exp(-x[:, None] / [s, t]), y)[1][0]

        return optimize.minimize_scalar(squares, bounds=(0.2, 2), options={"xatol": 1e-9}).fun

    wanted = cut_off(profile(fit.params["t"]), 56)
    assert_allclose([*map(profile, fit.confint("t")[ENDS].iloc[0])], wanted, rtol=1e-6)


def test_overflow_is_no_end_of_an_interval():
    """Subject 3 of R's Indometh. As l grows, its term fits the first row and nothing else."""
    t = np.array([0.25, 0.5, 0.75, 1, 1.25, 2, 3, 4, 5, 6, 8])
    y = np.array([2.72, 1.49, 1.16, 0.8, 0.8, 0.39, 0.22, 0.12, 0.11, 0.08, 0.08])
    formula = "y ~ a * exp(-k * t) + b * exp(-l * t)"
    fit = mle.fit(mle.gaussian(formula, {"t": t, "y": y}, params=list("akbl")))
    rest = optimize.least_squares(lambda p: p[0] * np.exp(-p[1] * t[1:]) - y[1:], [2, 1])
    assert 2 * rest.cost < cut_off(11 * fit.params["sigma"] ** 2, 7)
    assert fit.confint("l").conf_high.iloc[0] == np.inf


@pytest.mark.parametrize(
    ("table", "y", "x"),
    [("trees", "Volume", "Girth"), ("mtcars", "mpg", "hp"), ("mtcars", "mpg", "wt")],
)
def test_a_broken_sticks_coefficients_try_every_knot(table, y, x):
    """With wt, the best knot lies on a row, where the sum of squares has a corner."""
    data = pd.read_csv(ROOT / f"tests/data/{table}.csv").rename(columns={y: "y", x: "x"})
    fit = quiet_fit(
        mle.gaussian("y ~ a + b * x + e * maximum(x - c, 0)", data, params=list("abec"))
    )
    x, y = data.x.to_numpy(), data.y.to_numpy()
    knots = np.r_[np.linspace(x.min(), x.max(), 3000)[1:-1], np.unique(x)[1:-1], x.mean()]
    designs = np.stack(np.broadcast_arrays(1, x, np.maximum(x - knots[:, None], 0)), axis=2)
    inverses = np.linalg.inv(designs.mT @ designs)
    best = np.matvec(inverses, y @ designs)
    squares = np.square(np.matvec(designs, best) - y).sum(axis=1)
    inside = (room := cut_off(squares.min(), len(y) - 4) - squares) > 0
    reach, slopes = np.sqrt(room[inside] * inverses[inside, 1, 1]), best[inside, 1]
    assert fit.converged
    assert_allclose(fit.confint("b").iloc[0], [min(slopes - reach), max(slopes + reach)], rtol=1e-4)


@pytest.mark.parametrize(("subject", "name"), [(4, "a"), (4, "b"), (3, "l")])
def test_a_change_of_units_neither_swaps_two_terms_nor_ends_at_an_overflow(subject, name):
    data = pd.read_csv(ROOT / "tests/data/indometh.csv").query(f"Subject == {subject}")
    formula = "conc ~ a * exp(-k * time) + b * exp(-l * time)"
    fit = mle.fit(mle.gaussian(formula, data, params=list("akbl")))
    assert_allclose(fit.derived(f"60 * {name}")[ENDS] / 60, fit.confint(name), rtol=1e-5)
