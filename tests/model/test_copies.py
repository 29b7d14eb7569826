"""with_flat_priors."""

import numpy as np
import pymc as pm
import pytest
from pymc.distributions.transforms import ordered

import pm_mle as mle
from pm_mle.autodiff.program import evaluate

pytestmark = pytest.mark.filterwarnings("ignore::pymc.exceptions.ImputationWarning")


def test_the_copy_has_no_prior_and_the_same_support_and_start(rng):
    with pm.Model(coords={"k": list("abc")}) as model:
        mean = pm.Uniform("u", 2, 7, initval=3.0) + pm.Normal(
            "o", [0, 1, 2], transform=ordered, dims="k"
        )
        mean += pm.ZeroSumNormal("z", dims="k") + pm.Dirichlet("d", [1, 2, 3], dims="k")
        pm.Deterministic("twice", 2 * mean)
        pm.Deterministic("unrelated", pm.Normal("spare") + 1)
        pm.Potential("pull", -(mean**2).sum())
        pm.Normal("y", mean, pm.Gamma("s", 9, 3), observed=np.array([4, np.nan, 6]))
    before = dict(model.named_vars)
    flat = mle.with_flat_priors(model, potentials="prior")
    assert dict(model.named_vars) == before
    assert set(flat.named_vars) == {"u", "o", "z", "d", "s", "twice", "y_observed"}
    start, original = flat.initial_point(), model.initial_point()
    for name, value in start.items():
        np.testing.assert_allclose(value, original[name], atol=1e-12)
    point = {variable: rng.normal(size=start[variable.name].shape) for variable in flat.value_vars}
    assert evaluate([flat.logp(flat.free_RVs, jacobian=False)], given=point) == [0]
    (u,) = evaluate(flat.replace_rvs_by_values([flat["u"]]), given=point)
    assert 2 < u < 7


def test_a_formula_keeps_its_labels():
    model = mle.gaussian("y ~ x", {"x": [1, 2, 3, 4], "y": [1, 3, 2, 5]}, priors="weak")
    fit = mle.fit(mle.with_flat_priors(model), penalty="prior")
    assert fit.params[:2].to_dict() == pytest.approx({"Intercept": 0, "x": 1.1})
