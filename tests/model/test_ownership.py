"""A fit keeps its own data, and can leave the process that made it."""

import pickle
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import numpy as np
import pandas as pd
import pymc as pm
import pytest

import pm_mle as mle


def line(x, group, y):
    pm.Normal("y", pm.Normal("a", 0, 9) + x @ pm.Normal("b", shape=2), pm.HalfFlat("s"), observed=y)


def counts(x, group, y):
    rate = pm.Deterministic("rate", pm.math.exp(pm.Normal("a") + pm.Normal("b") * x[:, 0]))
    pm.Poisson("y", rate, observed=y)


def groups(x, group, y):
    effects = pm.Normal("u", pm.Flat("a") + pm.Flat("c") * x[:6, 1], pm.HalfNormal("sd"), shape=6)
    pm.Normal("y", effects[group] + pm.Flat("b") * x[:, 0], pm.HalfFlat("s"), observed=y)


def arrays():
    rng, group = np.random.default_rng(5), np.arange(60) % 6
    return rng.normal(size=(60, 2)), group, rng.poisson(5 + group / 3)


def fit_of(declare):
    with pm.Model():
        declare(*arrays())
        return mle.fit()


def answers(fit):
    return [
        fit.confint("b"),
        fit.predict(),
        fit.residuals("quantile").to_frame(),
        fit.bootstrap(3, random_seed=1).draws,
        pd.DataFrame([fit.loglik_at(fit.params * 0.9)]),
    ]


@pytest.mark.parametrize("declare", [line, counts, groups])
def test_changing_the_arrays_afterwards_changes_the_model_and_not_the_fit(declare):
    x, group, y = arrays()
    with pm.Model() as model:
        declare(x, group, y)
    fit = mle.fit(model)
    x *= 3
    group[:] = group[::-1]
    assert not np.allclose(mle.fit(model).params, fit.params)
    copy, untouched = pickle.loads(pickle.dumps(fit)), answers(fit_of(declare))
    for found in (fit, copy):
        for ours, theirs in zip(answers(found), untouched, strict=True):
            pd.testing.assert_frame_equal(ours, theirs)


def test_what_a_fit_returns_can_be_pickled_too():
    fit = fit_of(line)
    for result in (fit.profile("a"), fit.bootstrap(20, random_seed=1)):
        pd.testing.assert_frame_equal(
            pickle.loads(pickle.dumps(result)).confint(), result.confint()
        )


def test_a_worker_process_returns_a_fit():
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        fit = pool.submit(fit_of, counts).result()
    pd.testing.assert_frame_equal(fit.confint(), fit_of(counts).confint())
