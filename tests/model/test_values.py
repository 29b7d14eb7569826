"""Fits of models with unusual values. Expected values: the same model in plain real arithmetic."""

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from numpy.testing import assert_allclose
from pymc.model.transform.optimization import freeze_dims_and_data
from pytensor.gradient import disconnected_grad
from pytensor.raise_op import Assert
from scipy import special

import pm_mle as mle
from tests.support import least_squares

X = np.linspace(0.2, 4, 30)
Y = 2 / np.sqrt(1 + (0.7 * X) ** 2) + 0.02 * np.sin(40 * X)


def fitted(mean, family=pm.Normal):
    with pm.Model():
        family("y", mean(pm.Normal("a", 1), pm.HalfNormal("k")), 0.02, observed=Y)
        return mle.fit().summary()[["estimate", "std_error"]]


def gain(a, k):
    return a / pt.sqrt(1 + (k * X) ** 2)


@pytest.mark.parametrize("family", [pm.Normal, pm.Logistic])
@pytest.mark.parametrize(
    "mean",
    [
        lambda a, k: a * abs(1 / (1 + 1j * k * pm.Data("x", X))),
        lambda a, k: pt.real(a * pt.exp(1j * pt.angle(1 + 1j * k * X))),
        lambda a, k: gain(a, (k + disconnected_grad(k)) / 2),
    ],
)
def test_a_filter_however_it_is_written(mean, family):
    assert_allclose(fitted(mean, family), fitted(gain, family), rtol=1e-5)


def test_a_function_with_an_integer_input():
    """Expected value: SciPy's polygamma at 3."""
    with pm.Model():
        mean = pt.polygamma(2, pm.HalfNormal("a") + X)
        pm.Normal("y", mean, 0.1, observed=special.polygamma(2, 3 + X))
        assert mle.fit().params["a"] == pytest.approx(3)


def test_single_precision_models_are_fitted_in_double():
    with pytensor.config.change_flags(floatX="float32"), pm.Model():
        b = pm.Normal("b", shape=2)
        steps = pt.cumsum(pt.concatenate([b[:1], pt.exp(b[1:])]))
        pm.Poisson("y", pt.exp(steps)[[0, 0, 1, 1]], observed=[2, 4, 8, 10])
        fit = mle.fit()
    assert_allclose(fit.params, [np.log(3), np.log(np.log(3))], rtol=1e-9)


def noisy(a, k):
    return gain(a, k) + pm.Normal.dist(0, 0.1)


@pytest.mark.parametrize("family", [pm.Normal, pm.Logistic])
@pytest.mark.parametrize(
    ("mean", "message"),
    [
        (noisy, "has no name"),
        (lambda a, k: a + k * pm.Bernoulli.dist(0.5, size=30), "has no name"),
        (lambda a, k: a + k * pm.Data("year", np.arange(1990, 2020)) ** 6, "overflows"),
    ],
)
def test_what_has_no_one_value_is_refused(mean, message, family):
    with pytest.raises(mle.ModelError, match=message):
        fitted(mean, family)


def test_only_the_shape_of_an_unnamed_variable_is_harmless():
    def mean(a, k):
        return gain(a, k) + pt.zeros_like(pm.Normal.dist(size=30))

    assert_allclose(fitted(mean), fitted(gain))


def test_a_frozen_model(tmp_path):
    with pm.Model(coords={"row": range(30)}) as model:
        mean = pm.Normal("b", 0, 10) * pm.Data("x", X, dims="row")
        pm.Normal("y", mean, 1, observed=pm.Data("values", Y, dims="row"), dims="row")
    frozen, expected = freeze_dims_and_data(model), least_squares([X], Y)
    fit = mle.fit(frozen)
    assert_allclose(mle.fit(mle.with_flat_priors(frozen)).params, expected)
    posterior = mle.sample(fit, random_seed=1)
    assert_allclose(mle.compare_posterior(fit, posterior)["mean"], expected, atol=0.01)
    mle.report(fit, tmp_path / "report.html")
    mle.save(fit, tmp_path / "fit.nc")
    assert_allclose(mle.load(tmp_path / "fit.nc", model=frozen).predict().estimate, expected * X)
    with pytest.raises(mle.DataError, match="'x' is frozen"):
        fit.predict({"x": X})


def test_the_search_turns_back_from_an_assertion():
    with pm.Model():
        b = pm.Normal("b", 5)
        pm.Normal("y", pt.log(Assert()(b, b > 0)), 1, observed=[-3.0, -5.0])
        assert mle.fit().params["b"] == pytest.approx(np.exp(-4))
