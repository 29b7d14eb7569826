"""The fast paths are recognised where they hold, and equal PyMC's own log density."""

import numpy as np
import pymc as pm
import pymc.dims as pmd
import pytensor
import pytensor.tensor as pt
import pytest
import scipy.optimize
import statsmodels.api as sm
from hypothesis import given
from hypothesis import strategies as st
from pymc.math import invprobit
from pytensor.compile import Mode
from scipy import special, stats

import pm_mle as mle
from pm_mle.model.reading import read_problem
from tests.support import is_linear, kinds, least_squares, quiet_fit

ROWS = 12
GROUP = np.arange(ROWS) % 3

LINEAR = {
    "sum": lambda a, b, x: a + b[0] * x[:, 0] - x[:, 1] * b[2] / 3,
    "matmul": lambda a, b, x: x @ b + a,
    "dot": lambda a, b, x: pt.dot(b, x.T) - 0.3,
    "broadcast": lambda a, b, x: (x * b).sum(axis=1) + a,
    "index": lambda a, b, x: (a + b)[GROUP] * x[:, 0],
    "stack": lambda a, b, x: x @ pt.concatenate([[0], pt.stack([a, b.mean()])]),
    "set": lambda a, b, x: pt.cumsum(pt.zeros(3)[1:].set(b[:2]))[GROUP] + a,
    "switch on data": lambda a, b, x: pt.switch(x[:, 0] > 0, a, x @ b),
    "deterministic": lambda a, b, x: pm.Deterministic("eta", x @ b) + a,
    "constant": lambda a, b, x: a,
}
CURVED = {
    "product": lambda a, b, x: a * (x @ b),
    "clip": lambda a, b, x: pt.clip(x @ b, -0.2, 0.2),
    "maximum": lambda a, b, x: pt.maximum(a + x @ b, 0),
    "switch": lambda a, b, x: pt.switch(x[:, 0] > a, b[0], b[1]),
    "network": lambda a, b, x: pt.tanh(x * b + a) @ b,
    "softmax": lambda a, b, x: x @ pt.special.softmax(b, axis=0),
    "reductions": lambda a, b, x: (
        (x * b).max(axis=1) + pt.prod(b + 1) * pt.logsumexp(x * a, axis=1)
    ),
    "solve": lambda a, b, x: x @ pt.linalg.solve(np.eye(3) + pt.outer(b, b), b) * pt.erf(a),
}
LINKS = [
    ("logit", pt.sigmoid),
    ("logit", lambda eta: 1 / (1 + pt.exp(-eta))),
    ("logit", lambda eta: pt.exp(eta) / (pt.exp(eta) + 1)),
    ("logit", lambda eta: 1 - pm.Deterministic("q", pt.sigmoid(eta))),
    ("probit", invprobit),
    ("probit", lambda eta: (1 + pt.erf(eta / np.sqrt(2))) / 2),
    ("cloglog", lambda eta: 1 - pt.exp(-pt.exp(eta))),
    ("log", lambda eta: pt.exp(eta - 6)),
    ("identity", lambda eta: 0.1 + 0.8 * pt.sigmoid(eta)),
    ("identity", lambda eta: 1 / (2 + pt.exp(-eta))),
]
SIGMAS = [
    lambda s, w, eta: 1.5,
    lambda s, w, eta: w,
    lambda s, w, eta: pt.exp(s),
    lambda s, w, eta: pt.sqrt(pt.exp(s) / w),
    lambda s, w, eta: pt.exp(s) + w,
    lambda s, w, eta: pt.exp(s * eta),
]


def pymc_logp(model):
    with pytensor.config.change_flags(cxx=""):
        logp = model.logp(model.observed_RVs, jacobian=False)
        function = pytensor.function(
            model.value_vars, logp, Mode("py", None), on_unused_input="ignore"
        )
    return lambda values: float(
        function(*(values.get(v.name, np.zeros(v.type.shape)) for v in model.value_vars))
    )


@given(
    st.sampled_from([*LINEAR, *CURVED]),
    st.sampled_from([*LINKS, *SIGMAS]),
    st.booleans(),
    st.integers(0, 99),
)
def test_the_regression_path_equals_pymc(form, family, grouped, seed):
    check_against_pymc(form, family, grouped, seed)


@pytest.mark.parametrize("form", [*LINEAR, *CURVED])
def test_each_predictor(form):
    regression = check_against_pymc(form, LINKS[0], False, 0)
    assert regression.convex == (form in LINEAR)


@pytest.mark.parametrize("link", LINKS)
def test_each_link(link):
    assert check_against_pymc("matmul", link, True, 0).family.link.name == link[0]


def check_against_pymc(form, family, grouped, seed):
    rng = np.random.default_rng(seed)
    with pm.Model() as model:
        x = pm.Data("x", rng.normal(size=(ROWS, 3)))
        eta = (LINEAR | CURVED)[form](pm.Flat("a"), pm.Flat("b", shape=3), x)
        if family in SIGMAS:
            pm.Normal(
                "y",
                eta,
                family(pm.Flat("s"), rng.uniform(1, 2, ROWS), eta),
                observed=rng.normal(size=ROWS),
            )
        elif grouped:
            pm.Binomial("y", GROUP + 2, family[1](eta), observed=rng.integers(0, 3, ROWS))
        else:
            pm.Bernoulli("y", family[1](eta), observed=rng.integers(0, 2, ROWS))
    problem, logp = read_problem(model), pymc_logp(model)
    regression = problem.observations.regression
    point = rng.normal(0, 0.3, regression.size)

    def loss(at):
        return -logp(problem.parameters.unflatten(at))

    value, gradient = regression.gradient(point)
    assert value + regression.constant == pytest.approx(loss(point), rel=1e-10)
    np.testing.assert_allclose(
        gradient, scipy.optimize.approx_fprime(point, loss), rtol=1e-4, atol=1e-4
    )
    return regression


@pytest.mark.parametrize(
    ("probability", "start", "row_loglik", "family"),
    [
        (lambda eta: {"logit_p": eta}, 1000, -1000, sm.Logit),
        (lambda eta: {"p": pt.sigmoid(eta)}, 1000, -1000, sm.Logit),
        (lambda eta: {"p": 1 / (1 + pt.exp(-eta))}, 1000, -1000, sm.Logit),
        (lambda eta: {"p": invprobit(eta)}, 40, -804.608, sm.Probit),
    ],
)
def test_a_row_far_in_the_tail_keeps_its_log_likelihood(
    probability, start, row_loglik, family, rng
):
    x, y = np.r_[rng.normal(size=40), start], np.r_[rng.integers(0, 2, 40), 0]
    with pm.Model():
        pm.Bernoulli("y", **probability(pm.Normal("b", 1, 1) * x), observed=y)
        fit = quiet_fit()
    assert kinds(fit) == ["influential_row"]
    others = family(y[:-1], x[:-1]).loglike([1])
    assert fit.loglik_at({"b": 1}) - others == pytest.approx(row_loglik, abs=1e-3)
    assert fit.params["b"] == pytest.approx(family(y, x).fit(disp=0, tol=1e-12).params[0])


@pytest.mark.parametrize("floor", [lambda m: pt.maximum(m, 0), lambda m: pt.clip(m, 0, 99)])
def test_a_floor_is_not_linear(floor, rng):
    x = np.linspace(-2, 2, 40)
    y = np.maximum(2 * x + 0.5, 0) + rng.normal(0, 0.05, 40)
    with pm.Model():
        pm.Normal(
            "y", floor(pm.Normal("a", 5) + pm.Normal("b", 1) * x), pm.HalfFlat("s"), observed=y
        )
        fit = mle.fit()
    # The best fit has its corner on a row, where no gradient vanishes.
    options = {"xatol": 1e-10, "fatol": 1e-15}
    best = scipy.optimize.minimize(
        lambda t: np.mean((np.maximum(t[0] + t[1] * x, 0) - y) ** 2),
        [0.5, 2],
        method="Nelder-Mead",
        options=options,
    )
    np.testing.assert_allclose(fit.params[:2], best.x, rtol=1e-6)


def test_dims_models_take_the_fast_path(rng):
    x, group = rng.normal(size=(60, 2)), np.arange(60) % 3
    y = x @ [0.3, 0.5] + 0.7 + 0.3 * group + rng.normal(size=60)
    design = np.column_stack([np.eye(3)[group], x])
    for binary in (False, True):
        with pm.Model(coords={"row": range(60), "k": ["u", "v"], "g": list("abc")}) as model:
            eta = pmd.Normal("a", dims="g")[pmd.Data("group", group, dims="row")]
            eta += pmd.Data("x", x, dims=("row", "k")).dot(pmd.Normal("b", dims="k"))
            if binary:
                pmd.Bernoulli("y", logit_p=eta, observed=pmd.as_xtensor((y > 1) * 1, dims=("row",)))
            else:
                pmd.Normal(
                    "y",
                    eta,
                    pmd.HalfNormal("s", sigma=1),
                    observed=pmd.as_xtensor(y, dims=("row",)),
                )
        fit = mle.fit(model)
        expected = sm.Logit(y > 1, design).fit(disp=0) if binary else sm.OLS(y, design).fit()
        assert is_linear(fit)
        assert list(fit.params.index[:5]) == ["a[a]", "a[b]", "a[c]", "b[u]", "b[v]"]
        np.testing.assert_allclose(fit.params[:5], expected.params, rtol=1e-7)
        np.testing.assert_allclose(fit.std_errors[:5], expected.bse, rtol=1e-7)
        predicted = fit.predict({"x": x[:4], "group": group[:4]})["estimate"]
        np.testing.assert_allclose(predicted, expected.predict(design[:4]), rtol=1e-7)
        np.testing.assert_allclose(mle.fit(mle.with_flat_priors(model)).params, fit.params)


def test_dims_model_on_the_general_path():
    with pm.Model(coords={"row": range(4), "g": ["a", "b"]}):
        rate = pmd.Uniform("rate", 0, 50, dims="g")[pmd.as_xtensor([0, 0, 1, 1], dims=("row",))]
        pmd.Poisson("y", rate, observed=pmd.as_xtensor([1, 3, 7, 9], dims=("row",)))
        fit = mle.fit()
    np.testing.assert_allclose(fit.summary()[["estimate", "std_error"]], [[2, 1], [8, 2]])


def test_one_vector_for_the_mean_and_sigma_still_equals_lm():
    with pm.Model():
        theta = pm.Flat("theta", shape=2)
        pm.Normal("y", theta[0], pt.exp(theta[1]), observed=[1, 2, 3])
        fit = mle.fit()
    assert fit.summary().p_value.iloc[0] == pytest.approx(stats.ttest_1samp([1, 2, 3], 0).pvalue)


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int32", "float32"])
def test_narrow_types_are_widened(dtype):
    x = np.arange(100, 120).astype(dtype)
    wide = x.astype(float)
    y = np.log(wide) + 1e-4 * wide**2 + np.sin(wide)
    with pm.Model():
        data = pt.as_tensor(x)
        pm.Normal("y", pm.Flat("a") * pt.log(data) + pm.Flat("b") * (data * data), 1, observed=y)
        np.testing.assert_allclose(
            mle.fit().params, least_squares([np.log(wide), wide**2], y), rtol=1e-10
        )


@pytest.mark.parametrize(
    "curve",
    ["1 / (1 + (k / x)**h)", "(x / k)**h / (1 + (x / k)**h)", "expit(h * (log(x) - log(k)))"],
)
def test_a_dose_of_zero_has_no_slope(curve, rng):
    x = np.repeat([0, 0.1, 0.3, 1, 3, 10], 3)
    y = x**0.7 / (1.5**0.7 + x**0.7) + rng.normal(0, 0.02, 18)
    fit = mle.fit(mle.gaussian(f"y ~ {curve}", {"x": x, "y": y}, params={"k": 1, "h": 0.9}))
    expected, cov = scipy.optimize.curve_fit(
        lambda x, k, h: x**h / (k**h + x**h), x, y, [1, 1], ftol=1e-14
    )
    np.testing.assert_allclose(fit.params[:2], expected, rtol=1e-6)
    np.testing.assert_allclose(fit.cov().iloc[:2, :2], cov, rtol=1e-4)


@pytest.mark.parametrize("family", ["normal", "poisson"])
def test_an_operation_without_derivatives(family, rng):
    x = np.linspace(0, 2, 40)
    y = rng.poisson(20 * special.expit(1.5 * x - 1))

    @pytensor.wrap_py(itypes=[pt.dscalar, pt.dscalar], otypes=[pt.dvector])
    def black_box(a, b):
        return a * special.expit(b * x - 1)

    def fitted(curve):
        with pm.Model():
            mean = curve(pm.HalfNormal("a", 10), pm.Normal("b", 1))
            pm.Normal("y", mean, 4, observed=y) if family == "normal" else pm.Poisson(
                "y", mean, observed=y
            )
            return mle.fit().summary()[["estimate", "std_error"]]

    np.testing.assert_allclose(
        fitted(black_box), fitted(lambda a, b: a * pt.sigmoid(b * x - 1)), rtol=1e-5
    )


def test_a_transposed_dims_variable(rng):
    y = rng.normal(size=(5, 2))
    with pm.Model(coords={"row": range(5), "k": ["u", "v"]}):
        pmd.Normal(
            "y",
            pmd.Flat("m", dims="k"),
            1,
            observed=pmd.as_xtensor(y.T, dims=("k", "row")),
            dims=("k", "row"),
        )
        fit = mle.fit()
    assert is_linear(fit)
    np.testing.assert_allclose(fit.predict().estimate, np.repeat(y.mean(axis=0), 5))
