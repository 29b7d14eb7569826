"""Mixed models with two maxima, against a grid over SciPy's multivariate normal density."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import pm_mle as mle
from tests.references import ROOT
from tests.support import quiet_fit


def best_on_grid(y, x, covariances, *, scaled=True):
    """The highest log-likelihood, with β by generalised least squares, and any factor σ² too."""
    found = []
    for covariance in covariances:
        weighted = np.linalg.solve(covariance, x)
        left = y - x @ np.linalg.solve(weighted.T @ x, weighted.T @ y)
        factor = left @ np.linalg.solve(covariance, left) / len(y) if scaled else 1
        found.append(stats.multivariate_normal(cov=factor * covariance).logpdf(left))
    return max(found)


@pytest.fixture
def panel():
    """Within groups y rises steeply with x, and between them not at all."""
    rng, g, time = np.random.default_rng(0), np.repeat(range(10), 8), np.tile(range(8), 10)
    x = 100 + rng.normal(0, 30, 10)[g] + time
    return pd.DataFrame(
        {"y": time + rng.normal(0, 0.5, 80), "x": x, "g": g, "h": rng.permutation(g)}
    )


@pytest.mark.parametrize(
    ("effects", "column"),
    [("(1 | g)", None), ("(0 + x | g)", "x"), ("(x | g)", None), ("(1 | g) + (1 | h)", None)],
)
def test_slopes_that_differ_within_and_between_groups(panel, effects, column):
    z = pd.get_dummies(panel.g).to_numpy(float) * (panel[[column]].to_numpy() if column else 1)
    covariances = (np.eye(80) + size**2 * z @ z.T for size in np.geomspace(1e-3, 300, 60) / z.max())
    best = best_on_grid(panel.y, np.c_[np.ones(80), panel.x], covariances)
    fit = quiet_fit(mle.gaussian(f"y ~ x + {effects}", panel))
    assert fit.loglik >= best - 1e-6
    assert fit.params["x"] > 0.9


def test_counts_whose_slopes_differ_within_and_between_groups(panel):
    panel["y"] = np.random.default_rng(1).poisson(np.exp(2 + 0.2 * np.tile(range(8), 10)))
    fit = mle.fit(mle.regression("y ~ x + (1 | g)", panel, family="poisson"))
    # The slope that the counts were drawn with.
    assert fit.params["x"] == pytest.approx(0.2, abs=3 * fit.std_errors["x"])


@pytest.mark.parametrize("trials", [[6, 9, 10, 12], [7, 11, 12, 13]])
def test_trials_of_very_different_sizes(trials):
    some = pd.read_csv(ROOT / "tests/data/bcg.csv").query("trial in @trials")
    covariances = (np.diag(some.se**2 + tau**2) for tau in np.linspace(0, 1, 150))
    best = best_on_grid(some.y, np.ones((len(trials), 1)), covariances, scaled=False)
    fit = quiet_fit(mle.gaussian("y ~ 1 + (1 | trial)", some, sigma="se"))
    assert fit.loglik == pytest.approx(best, abs=5e-4)
