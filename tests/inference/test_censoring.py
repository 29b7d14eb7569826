"""Bootstraps and simulations of censored data, against the information and the true design."""

import numpy as np
import pymc as pm
import pytest

import pm_mle as mle

ROWS = 400
RNG = np.random.default_rng(11)
ARM = np.arange(ROWS) % 2
TIMES, FOLLOWED = RNG.exponential(np.exp(1.5 - ARM / 2)), RNG.uniform(0.5, 2, ROWS)
SEEN, EVENT = np.minimum(TIMES, FOLLOWED), TIMES < FOLLOWED


def survival(limits, seen=SEEN):
    with pm.Model():
        law = pm.Exponential.dist(pm.math.exp(pm.Flat("a") + pm.Flat("b") * ARM))
        pm.Censored("time", law, None, limits, observed=seen)
        return mle.fit()


@pytest.mark.parametrize("for_events", [np.inf, 1e6, SEEN + 1, FOLLOWED])
def test_limits_by_row_resample_cases(for_events):
    fit = survival(np.where(EVENT, for_events, FOLLOWED))
    result = fit.bootstrap(120, random_seed=1)
    assert result.kind == "case"
    np.testing.assert_allclose(result.std_errors, fit.std_errors, rtol=0.2)


def test_one_limit_for_all_rows_is_simulated():
    assert survival(1.0, np.minimum(TIMES, 1)).bootstrap(2, random_seed=1).kind == "parametric"


def test_true_limits_may_be_simulated_and_made_up_ones_may_not():
    survival(FOLLOWED).bootstrap(2, kind="parametric", random_seed=1)
    for limits in (np.inf, SEEN + 1):
        with pytest.raises(mle.ModelError, match='kind="case"'):
            survival(np.where(EVENT, limits, SEEN)).bootstrap(2, kind="parametric")
    with pytest.raises(mle.ModelError, match="own limit"):
        survival(np.where(EVENT, SEEN + 1, SEEN)).simulate()


def test_rows_with_no_limit_are_given_one_when_simulated():
    found, true = (
        survival(limits).simulate(100, random_seed=1).to_numpy()
        for limits in (np.where(EVENT, np.inf, SEEN), FOLLOWED)
    )
    levels = [0.1, 0.3, 0.5, 0.7, 0.9, 1]
    np.testing.assert_allclose(np.quantile(found, levels), np.quantile(true, levels), rtol=0.05)


def test_a_second_variable_for_the_censored_rows_resamples_cases():
    with pm.Model():
        rate = pm.HalfFlat("rate")
        pm.Exponential("events", rate, observed=TIMES[TIMES < 1])
        pm.Censored(
            "rest", pm.Exponential.dist(rate), None, 1, observed=np.ones((TIMES >= 1).sum())
        )
        fit = mle.fit()
    np.testing.assert_allclose(fit.bootstrap(120, random_seed=1).std_errors, fit.std_errors, 0.2)


def by_logp(rate):
    pm.CustomDist(
        "time",
        rate,
        1.0 * EVENT,
        logp=lambda value, rate, event: event * pm.math.log(rate) - rate * value,
        random=lambda rate, event, rng=None, size=None: rng.exponential(1 / rate, size),
        observed=SEEN,
    )


def by_clipping(rate):
    def clipped(rate, limit, size):
        return pm.math.clip(pm.Exponential.dist(rate, size=size), 0, limit)

    pm.CustomDist("time", rate, np.where(EVENT, np.inf, SEEN), dist=clipped, observed=SEEN)


def by_ones(rate):
    pm.Exponential("time", rate, observed=SEEN[EVENT])
    pm.Bernoulli("alive", pm.math.exp(-rate * SEEN[~EVENT]), observed=np.ones((~EVENT).sum()))


@pytest.mark.parametrize("declare", [by_logp, by_clipping, by_ones])
def test_censoring_written_another_way_resamples_cases(declare):
    with pm.Model():
        declare(pm.HalfFlat("rate"))
        fit = mle.fit()
    np.testing.assert_allclose(fit.bootstrap(120, random_seed=1).std_errors, fit.std_errors, 0.2)
    if declare is not by_ones:
        with pytest.raises(mle.ModelError, match='kind="case"'):
            fit.simulate()
