"""Every distribution as a prior, and some in combination.

The likelihood is Normal(b, 1) at a target, so the estimate is the point of the support that is
nearest to that target. Expected values: the supports in PyMC's manual, and for each estimate that
PyMC's own log density is finite just inside it.
"""

import numpy as np
import pymc as pm
import pymc.dims as pmd
import pytensor.tensor as pt
import pytest
from numpy.testing import assert_allclose
from pymc.distributions import transforms as tr
from pymc.logprob.basic import conditional_logp
from scipy.optimize import isotonic_regression

import pm_mle as mle
from pm_mle.autodiff.program import without_compiler
from tests.conformance.distributions import ARGUMENTS, declare
from tests.conformance.peers import evaluator
from tests.support import quiet_fit

pytestmark = pytest.mark.filterwarnings(
    "ignore::DeprecationWarning", "ignore::FutureWarning", "ignore::UserWarning"
)

INF = np.inf
FAR = np.array([-20.0, 20.0])
BOUNDS = {
    (-INF, INF): """AsymmetricLaplace Cauchy DensityDist ExGaussian Flat Gumbel Laplace Logistic
        Mixture Moyal Normal NormalMixture SkewNormal SkewStudentT StudentT""",
    (0, INF): """ChiSquared Exponential Gamma HalfCauchy HalfFlat HalfNormal HalfStudentT
        HurdleGamma HurdleLogNormal InverseGamma LogNormal Lognormal PolyaGamma Rice Weibull""",
    (0, 1): "Beta Kumaraswamy LogitNormal",
    (-0.5, 1): "Censored",
    (2, INF): "CustomDist",
    (1, 4): "Interpolated",
    (1.5, INF): "Pareto",
    (-4, 5): "Triangular",
    (0, 3): "Truncated",
    (-1, 2): "TruncatedNormal",
    (-2.5, 4.5): "Uniform",
    (-np.pi, np.pi): "VonMises",
    (0.5, INF): "Wald",
}
SCALARS = {name: ends for ends, names in BOUNDS.items() for name in names.split()}
SHAPES = {
    (3,): "CAR ICAR MvNormal MvStudentT",
    (4,): "AR EulerMaruyama GARCH11 GaussianRandomWalk KroneckerNormal RandomWalk",
    (2, 3): "MatrixNormal",
    (4, 3): "MvGaussianRandomWalk MvStudentTRandomWalk",
}
FREE_ARRAYS = {name: shape for shape, names in SHAPES.items() for name in names.split()}
# A target, and the nearest point of the support.
CONSTRAINED = {
    "Dirichlet": ([0.9, -0.5, 0.5], [0.7, 0, 0.3]),
    "StickBreakingWeights": ([0.9, -0.5, 0.5], [0.7, 0, 0.3]),
    "ZeroSumNormal": ([1, 2, 6], [-2, -1, 3]),
    "LKJCholeskyCov": ([2, -3, -1], [2, -3, 0]),
    "LKJCorr": ([[1, 0], [3, 4]], [[1, 0], [0.6, 0.8]]),
    "Wishart": ([[2, 0], [1, 3]], [[2, 0.5], [0.5, 3]]),
    "WishartBartlett": ([[2, 0], [1, 3]], [[2, 0.5], [0.5, 3]]),
}
DISCRETE = [
    "Bernoulli",
    "BetaBinomial",
    "Binomial",
    "Categorical",
    "DirichletMultinomial",
    "DiscreteUniform",
    "DiscreteWeibull",
    "Geometric",
    "HurdleNegativeBinomial",
    "HurdlePoisson",
    "HyperGeometric",
    "Multinomial",
    "NegativeBinomial",
    "OrderedLogistic",
    "OrderedMultinomial",
    "OrderedProbit",
    "Poisson",
    "ZeroInflatedBinomial",
    "ZeroInflatedNegativeBinomial",
    "ZeroInflatedPoisson",
]
# With what the error says.
REFUSED = dict.fromkeys(DISCRETE, "discrete") | {
    "DiracDelta": "no range of values",
    "Simulator": "neither bounds nor a density",
}


def prior(name, **options):
    return lambda: declare(
        name, "b", pt.constant(0.5, dtype=float), pt.constant(1.5, dtype=float), **options
    )


def model_of(declare_prior, target):
    with pm.Model(coords={"k": range(2), "j": range(3)}) as model:
        b = declare_prior()
        pm.Normal("y", getattr(b, "values", b), 1, observed=np.array(target, float))
    return model


def assert_nearest(declare_prior, target, expected, atol=1e-7, **options):
    fit = quiet_fit(model := model_of(declare_prior, target), **options)
    assert fit.converged
    assert_allclose(fit.point["b"], expected, atol=atol)
    return model


def test_every_distribution_has_a_case():
    assert sorted([*SCALARS, *FREE_ARRAYS, *CONSTRAINED, *REFUSED]) == sorted(ARGUMENTS)


@pytest.mark.parametrize("name", SCALARS)
def test_a_scalar_prior_confines_the_estimate(name):
    ends = FAR.clip(*SCALARS[name])
    model = assert_nearest(prior(name, shape=2), FAR, ends)
    # PyMC needs another package for this density.
    if name != "PolyaGamma":
        value = pt.vector(shape=(2,))
        with without_compiler():
            density = evaluator([value], conditional_logp({model["b"]: value})[value])
        assert np.isfinite(density(ends.clip(-5, 5) + np.array([1e-3, -1e-3]))).all()
        outside = ends + np.array([-1e-3, 1e-3])
        assert not (density(outside)[ends != FAR] > -INF).any()


@pytest.mark.parametrize("name", FREE_ARRAYS)
def test_an_unconstrained_array_is_free(name):
    target = np.resize(FAR, FREE_ARRAYS[name])
    assert_nearest(prior(name), target, target)


@pytest.mark.parametrize("name", CONSTRAINED)
def test_a_constraint_among_elements_is_kept(name):
    assert_nearest(prior(name), *CONSTRAINED[name])


@pytest.mark.parametrize("name", REFUSED)
def test_refused(name):
    with pytest.raises(mle.ModelError, match=REFUSED[name]):
        mle.fit(model_of(prior(name), [1, 2, 3]))


class Negative(tr.LogTransform):
    """It keeps the name "log", and has another range."""

    def forward(self, value, *inputs):
        return pt.log(-value)

    def backward(self, value, *inputs):
        return -pt.exp(value)


def custom(dist):
    return lambda: pm.CustomDist("b", dist=lambda size: dist(pm.Normal.dist(size=size)), shape=2)


def mixture(*components):
    return pm.Mixture("b", np.full(len(components), 1 / len(components)), components, shape=2)


def normal(**options):
    return lambda: pm.Normal("b", **{"shape": 2} | options)


def positive_logp(value):
    return pt.switch(value > 0, -value, -INF)


U, N, G = pm.Uniform.dist, pm.Normal.dist, pm.Gamma.dist
COMBINED = {
    "censored gamma": (lambda: pm.Censored("b", G(2, 1), -1, 3, shape=2), 0, 3),
    "censored above": (lambda: pm.Censored("b", G(2, 1), None, 3, shape=2), 0, 3),
    "truncated beta": (lambda: pm.Truncated("b", pm.Beta.dist(2, 2), 0.2, 7, shape=2), 0.2, 1),
    "censored truncated": (
        lambda: pm.Censored("b", pm.Truncated.dist(G(2, 1), upper=4), 1, None, shape=2),
        1,
        4,
    ),
    "overlapping mixture": (lambda: mixture(U(0, 2), U(1, 5)), 0, 5),
    "mixture with a gap": (lambda: mixture(U(0, 1), U(2, 5)), 0, 5),
    "mixture of kinds": (lambda: mixture(G(2, 1), pm.Beta.dist(2, 2)), 0, INF),
    "mixture of truncated": (lambda: mixture(pm.Truncated.dist(G(2, 1), upper=4), U(1, 2)), 0, 4),
    "mixture in one": (lambda: pm.Mixture("b", [0.5, 0.5], G([2, 3], 1), shape=2), 0, INF),
    "spike and slab": (lambda: mixture(pm.DiracDelta.dist(0.0), N()), -INF, INF),
    "negated": (custom(lambda z: 1 - pt.exp(z)), -INF, 1),
    "folded": (custom(pt.abs), 0, INF),
    "squashed": (custom(lambda z: 3 * pt.tanh(z) + 1), -2, 4),
    "reciprocal": (custom(lambda z: 1 / (1 + pt.exp(z))), 0, 1),
    "clipped": (custom(lambda z: pt.clip(z, -1, 2)), -1, 2),
    "own density and transform": (
        lambda: pm.CustomDist("b", logp=positive_logp, transform=tr.log, initval=[1, 1], shape=2),
        0,
        INF,
    ),
    "no transform": (lambda: pm.Uniform("b", 1, 2, shape=2, default_transform=None), 1, 2),
    "wider transform": (lambda: pm.Beta("b", 2, 2, shape=2, default_transform=tr.log), 0, 1),
    "softplus": (normal(transform=tr.log_exp_m1, initval=[1, 1]), 0, INF),
    "interval": (normal(transform=tr.Interval(-1, 3)), -1, 3),
    "log of a log": (lambda: pm.Gamma("b", 9, 1, shape=2, transform=tr.log), 1, INF),
    "log inside an interval": (
        lambda: pm.Uniform("b", 0, 10, shape=2, transform=tr.log, initval=[7, 7]),
        5,
        10,
    ),
    "log below a bound": (
        lambda: pm.TruncatedNormal("b", upper=3, shape=2, transform=tr.log, initval=[0, 0]),
        -INF,
        2,
    ),
    "bounds by element": (lambda: pm.Uniform("b", [-1, 0], [0, 7]), -1, 7),
    "bounds in data": (lambda: pm.Uniform("b", 0, pm.Data("top", 3.0), shape=2), 0, 3),
    "bounded bound": (lambda: pm.Uniform("b", 0, pm.Uniform("top", 1, 6), shape=2), 0, 6),
    "dims uniform": (lambda: pmd.Uniform("b", 1, 2, dims="k", default_transform=None), 1, 2),
    "dims wald": (lambda: pmd.Wald("b", 1, 1, alpha=2, dims="k"), 2, INF),
    "dims weibull": (lambda: pmd.Weibull("b", 1, 1, dims="k", default_transform=None), 0, INF),
    "dims custom": (
        lambda: pmd.CustomDist(
            "b", dist=lambda sizes: 2 + pmd.HalfNormal.dist(1, dim_lengths=sizes), dims="k"
        ),
        2,
        INF,
    ),
    "dims censored": (
        lambda: pmd.Censored("b", pmd.Normal.dist(), lower=-1, upper=2, dims="k"),
        -1,
        2,
    ),
}


@pytest.mark.parametrize("case", COMBINED)
def test_supports_combine(case):
    declare_prior, lower, upper = COMBINED[case]
    model = assert_nearest(declare_prior, FAR, FAR.clip(lower, upper), latent=[])
    flat = quiet_fit(mle.with_flat_priors(model, latent=[]))
    assert_allclose(flat.point["b"], FAR.clip(lower, upper), atol=1e-7)


def ordered(family, *arguments, transform=tr.ordered, **options):
    return lambda: family("b", *arguments, shape=3, transform=transform, **options)


FALLING, POSITIVE = tr.Ordered(ascending=False), tr.Ordered(positive=True)
ORDERED = {
    "plain": ordered(pm.Normal),
    "falling": ordered(pm.Normal, transform=FALLING),
    "positive": ordered(pm.Normal, transform=POSITIVE),
    "above a bound": ordered(pm.TruncatedNormal, lower=-1),
    "below a bound": ordered(pm.TruncatedNormal, upper=2),
    "falling below a bound": ordered(pm.TruncatedNormal, upper=2, transform=FALLING),
    "between bounds": ordered(pm.Uniform, -1, 2),
    "positive logarithms": ordered(pm.HalfNormal, transform=POSITIVE),
    "positive below a bound": ordered(pm.TruncatedNormal, upper=2, transform=POSITIVE),
}


@pytest.mark.parametrize("case", ORDERED)
def test_an_order_is_that_of_pymcs_transform(case):
    for target in ([-3, 0.5, 4], [4, 0.5, -3]):
        model = model_of(ORDERED[case], target)
        b, value = model["b"], pt.vector(shape=(3,))
        backward = evaluator([value], model.rvs_to_transforms[b].backward(value, *b.owner.inputs))
        reach = np.array([backward(np.full(3, size)) for size in (-30.0, 0.0, 30.0)])
        rising = reach[1, 0] < reach[1, 2]
        expected = isotonic_regression(target, increasing=rising).x.clip(reach.min(), reach.max())
        assert_allclose(quiet_fit(model).params, expected, atol=1e-7)
    assert_allclose(quiet_fit(mle.with_flat_priors(model)).params, expected, atol=1e-7)


THIRDS = np.full(3, 1 / 3)
TRANSFORMED = {
    "sum to one": (
        lambda: pm.Normal("b", shape=3, transform=tr.sum_to_1, initval=THIRDS),
        [2, -1, 3],
        [1, -2, 2],
    ),
    "positive sum to one": (
        lambda: pm.HalfNormal("b", shape=3, default_transform=tr.sum_to_1, initval=THIRDS),
        *CONSTRAINED["Dirichlet"],
    ),
    "a simplex with another transform": (
        lambda: pm.Dirichlet("b", np.ones(3), default_transform=tr.logodds),
        *CONSTRAINED["Dirichlet"],
    ),
    "simplex": (normal(shape=3, transform=tr.simplex, initval=THIRDS), *CONSTRAINED["Dirichlet"]),
    "logarithms on a simplex": (
        lambda: pm.HalfNormal("b", shape=2, transform=tr.simplex, initval=np.exp([0.4, 0.6])),
        [1, 1],
        np.exp([0.5, 0.5]),
    ),
    "zero sum": (normal(shape=3, transform=tr.ZeroSumTransform([-1])), [1, 2, 6], [-2, -1, 3]),
    "a subclass": (normal(transform=Negative(), initval=[-1, -1]), [-2, -5], [-2, -5]),
    "own density": (
        lambda: pm.CustomDist("b", logp=positive_logp, initval=[1, 1], shape=2),
        [2, 5],
        [2, 5],
    ),
    "dims simplex": (
        lambda: pmd.Dirichlet("b", pmd.as_xtensor(np.ones(3), dims=("j",)), core_dims="j"),
        [0.3, 0.4, 0.6],
        [0.2, 0.3, 0.5],
    ),
}


@pytest.mark.parametrize("case", TRANSFORMED)
def test_other_transforms_are_applied_as_pymc_applies_them(case):
    assert_nearest(*TRANSFORMED[case], atol=1e-6)


MOVING = {
    "uniform": lambda a: pm.Uniform("b", -9, a),
    "truncated": lambda a: pm.Truncated("b", pm.LogNormal.dist(), upper=a),
    "censored": lambda a: pm.Censored("b", N(), None, a),
    "transform": lambda a: pm.Normal(
        "b", a, initval=0.5, transform=tr.Interval(bounds_fn=lambda *inputs: (None, inputs[2]))
    ),
}


@pytest.mark.parametrize("case", MOVING)
def test_a_bound_may_be_another_parameter(case):
    def both():
        a = pm.Normal("a", 1)
        return pt.stack([a, MOVING[case](a)])

    for target, expected in (([3, 1], [3, 1]), ([1, 3], [2, 2])):
        model = model_of(both, target)
        assert_allclose(quiet_fit(model, latent=[]).params, expected, atol=1e-6)
    flat = quiet_fit(mle.with_flat_priors(model, latent=[]), latent=[])
    assert_allclose(flat.params, expected, atol=1e-6)


# Targets that lie outside a support which bounds cannot state.
UNREAD = {
    "own density": (TRANSFORMED["own density"][0], [-2, 5]),
    "a gap": (COMBINED["mixture with a gap"][0], [1.4, 3]),
    "a stretch of no density": (
        lambda: pm.Interpolated("b", np.arange(4.0), np.array([1.0, 0, 0, 1])),
        1.5,
    ),
    "positive steps": (
        lambda: pm.RandomWalk("b", init_dist=N(), innovation_dist=G(2, 1), steps=2),
        [3, 2, 1],
    ),
    "bounded scales": (
        lambda: pm.LKJCholeskyCov("b", n=2, eta=1, sd_dist=U(0, 1, size=2), compute_corr=False),
        [5, 0, 5],
    ),
}


@pytest.mark.parametrize("case", UNREAD)
def test_an_estimate_that_the_prior_rules_out_is_refused(case):
    with pytest.raises(mle.ModelError, match="has no density"):
        quiet_fit(model_of(*UNREAD[case]))


@pytest.mark.parametrize(
    "dropped",
    [
        lambda: pm.ZeroSumNormal("b", shape=3, default_transform=tr.ordered, initval=[-1, 0, 1]),
        lambda: pm.CustomDist(
            "b", dist=lambda size: pm.Dirichlet.dist(np.ones(3)), signature="->(n)"
        ),
        lambda: pmd.ZeroSumNormal("b", core_dims="j", dims="j", default_transform=None),
    ],
)
def test_a_transform_may_not_drop_a_constraint(dropped):
    with pytest.raises(mle.ModelError, match="drops that constraint"):
        mle.fit(model_of(dropped, [1, 2, 3]))


def test_an_angle_passes_from_pi_to_minus_pi():
    """Expected value: the direction of the mean resultant."""
    angles = np.array([3.0, -3.0, -2.8, -2.9])
    with pm.Model():
        pm.VonMises("y", pm.VonMises("b", 3, 1), 4, observed=angles)
        assert_allclose(mle.fit().params, np.angle(np.exp(1j * angles).sum()))
