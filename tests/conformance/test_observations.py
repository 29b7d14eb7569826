"""Every distribution as an observation. Expected values: PyMC's own log density and draws."""

from types import SimpleNamespace

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from numpy.testing import assert_allclose
from pymc.pytensorf import find_rng_nodes
from pytensor.graph.replace import clone_replace

import pm_mle as mle
from pm_mle.autodiff.batches import at_points
from pm_mle.autodiff.program import without_compiler
from pm_mle.model.reading import read_problem
from tests.conformance.distributions import ARGUMENTS, BASE_CLASSES, WHOLE, declare
from tests.conformance.peers import differences, evaluator

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")

X = np.linspace(-1, 1, 6)
POINT = np.array([0.3, 0.2])
# With what the error says.
REFUSED = {
    "Flat": "nothing to estimate",
    "HalfFlat": "nothing to estimate",
    "Interpolated": "nothing to estimate",
    "LKJCorr": "nothing to estimate",
    "Simulator": "no likelihood",
}
# PyMC cannot evaluate the first without another package, and the second takes no observations.
LEFT_OUT = {"PolyaGamma", "WishartBartlett"}
# PyMC cannot draw from these.
GIVEN = {"Flat": X, "HalfFlat": X + 2, "ICAR": np.array([0.5, -0.2, -0.3])}


def build(name, observed=None):
    with pm.Model() as model:
        theta = pm.Flat("theta", shape=2)
        m, s = theta[0] + (0 if name in WHOLE else X), pt.exp(theta[1])
        rows = {"shape": (len(X), 3)} if name == "ZeroSumNormal" else {}
        declare(name, "y", m, s, observed=observed, **rows)
    return model


def pymc_draw(model):
    theta = pt.vector(shape=(2,))
    draw = clone_replace(model["y"], {model["theta"]: theta})
    for state in find_rng_nodes([draw]):
        state.set_value(np.random.default_rng(1))
    return evaluator([theta], draw)(POINT)


def with_data(name):
    return build(name, GIVEN[name] if name in GIVEN else pymc_draw(build(name)))


def test_every_distribution_has_a_case():
    assert set(pm.distributions.__all__) - BASE_CLASSES == set(ARGUMENTS)


@pytest.mark.parametrize("name", REFUSED)
def test_refused(name):
    with pytest.raises(mle.ModelError, match=REFUSED[name]):
        mle.fit(with_data(name))


@pytest.mark.parametrize("name", [name for name in ARGUMENTS if name not in {*REFUSED, *LEFT_OUT}])
def test_density_derivatives_and_draws(name):
    model = with_data(name)
    with without_compiler():
        (terms,) = model.logp([model["y"]], sum=False)
    by_row = evaluator(model.value_vars, terms)
    problem = read_problem(model)
    likelihood, laws = problem.observations.likelihood, problem.distributions

    local = likelihood.quadratic(POINT)
    assert np.isfinite(local.value)
    assert_allclose(-local.value - likelihood.constant, by_row(POINT).sum(), rtol=1e-7)
    scores = differences(by_row, POINT).reshape(-1, 2)
    assert_allclose(-local.gradient, scores.sum(axis=0), rtol=1e-6, atol=1e-7)
    # A regression's curvature is the expected one.
    if problem.observations.regression is None:
        hessian = differences(lambda point: likelihood.gradient(point)[1], POINT, 1e-4)
        assert_allclose(local.curvature.matrix, hessian, rtol=1e-4, atol=1e-5)

    own = laws.terms(laws.responses)
    assert_allclose(own(POINT), by_row(POINT).ravel(), rtol=1e-7)
    assert_allclose(own.full_jacobian(POINT), scores, rtol=1e-6, atol=1e-7)
    (batch,) = at_points(own, np.array([POINT, 1.01 * POINT]))
    assert_allclose(batch, [by_row(POINT), by_row(1.01 * POINT)], rtol=1e-7)

    # The responses are PyMC's draws, and generators in the same state give the very same.
    same = SimpleNamespace(spawn=lambda count: [np.random.default_rng(1) for _ in range(count)])
    if name in GIVEN:
        with pytest.raises(mle.ModelError, match="cannot draw"):
            laws.draw(POINT, same)
    else:
        assert_allclose(laws.draw(POINT, same)["y"], laws.responses["y"].ravel(), rtol=1e-7)
