"""Callables that cannot take tensors, against curve_fit, lmfit and closed forms."""

import math
import pickle

import cloudpickle
import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, special

import pm_mle as mle
from benchmarks.black_box import CASES, logistic, ours, peer, problem

T = np.linspace(0.2, 12, 50)
NOISE = np.random.default_rng(1).normal(size=300)
START = {"rate": 0.7, "top": 90.0, "first": 4.0}


def closed(t, rate, top, first):
    return top / (1 + (top / first - 1) * np.exp(-rate * t))


def boxed(t, rate, top, first):
    return closed(t, float(rate), top, first)


def by_solver(t, rate, top, first):
    return logistic(t, rate, top, first)


Y = closed(T, 0.8, 100, 3) + 2 * NOISE[:50]


def model_of(f, start=START):
    return mle.gaussian(f, {"t": T, "y": Y}, response="y", params=start)


def assert_as_curve_fit(fit, share, f=closed, start=START, scales=1):
    """Estimates and standard errors are curve_fit's, to a share of a standard error."""
    best, cov = optimize.curve_fit(f, T, Y, list(start.values()), method="trf", ftol=1e-14)
    errors = np.sqrt(np.diag(cov))
    assert not fit.findings
    assert_allclose((fit.params[:-1] / scales - best) / errors, 0, atol=share)
    assert_allclose(fit.std_errors[:-1] / scales, errors, rtol=share)


@pytest.mark.parametrize("by_hand", [False, True])
def test_a_narrow_line(by_hand):
    def line(x, a, c, s, g):
        return a * special.voigt_profile(x - c, s, g)

    offset = np.linspace(-0.02, 0.02, 300)
    x, y = 656.28 + offset, line(offset, 0.02, 2e-4, 2e-3, 1e-3) + 0.03 * NOISE
    best, cov = optimize.curve_fit(line, offset, y, [0.02, 2e-4, 2e-3, 1e-3])
    start = {"a": 0.016, "c": 656.28, "s": 2.4e-3, "g": 8e-4}
    if by_hand:
        wrapped = pytensor.wrap_py([pt.dvector], [pt.dvector])(lambda p: line(x, *p))
        with pm.Model() as model:
            mean = wrapped(pm.Flat("p", shape=4, initval=np.array([*start.values()])))
            pm.Normal("y", mean, pm.HalfFlat("sigma"), observed=y)
    else:
        model = mle.gaussian(line, {"x": x, "y": y}, response="y", params=start)
    fit = mle.fit(model)
    assert_allclose(fit.params[:4] - [0, 656.28, 0, 0], best, rtol=1e-4)
    assert_allclose(fit.std_errors[:4], np.sqrt(np.diag(cov)), rtol=1e-4)


@pytest.mark.parametrize(("start", "scale"), [(0, 1), (1e-17, 1), (1e-12, 1e-12), (0, 1e-12)])
def test_a_parameter_whose_size_misleads(start, scale):
    def shifted(t, rate, top, first, base):
        return boxed(t, rate, top, first) + base

    def f(t, rate, top, first, base):
        return shifted(t, rate, top, first, base / scale)

    fit = mle.fit(model_of(f, START | {"base": start}))
    assert_as_curve_fit(fit, 1e-4, shifted, START | {"base": 1}, np.array([1, 1, 1, scale]))


@pytest.mark.parametrize(
    ("f", "share"),
    [
        (by_solver, 0.1),
        (lambda t, rate, top, first: boxed(t, rate, top, first).astype("float32"), 0.01),
        (lambda t, rate, top, first: boxed(t, rate, top, first).round(2), 0.05),
    ],
)
def test_a_noisy_function_agrees_with_its_closed_form(f, share):
    assert_as_curve_fit(mle.fit(model_of(f)), share)


@pytest.mark.parametrize(
    ("name", "tolerance"), [*((name, "default") for name in [*CASES][:3]), ("SIR", "tight")]
)
def test_an_equation_takes_at_most_twice_the_calls_of_lmfit(name, tolerance):
    case = problem(name, tolerance)
    (values, errors, calls), (best, expected, most) = ours(*case), peer(*case)
    assert calls <= 2 * most
    assert_allclose((values - best) / expected, 0, atol=0.01)
    assert_allclose(errors, expected, rtol=0.01)


def test_ripples_do_not_shrink_the_standard_errors():
    """The expected errors are the closed form's. The ripples have a norm of about σ.

    Rounding decides which ripple the fit ends on, and so its σ. The errors are compared in units
    of that.
    """

    def rippled(t, rate, top, first):
        return boxed(t, rate, top, first) + 0.4 * np.sin(3e3 * (1 + t) * rate + 5 * t * top)

    with pytest.warns(match="f is rough"):
        fit = mle.fit(model_of(rippled))
    rough, smooth = (f.std_errors / f.params["sigma"] for f in (fit, mle.fit(model_of(closed))))
    assert_allclose(rough, smooth, rtol=0.15)


def test_a_ridge_is_not_hidden_by_the_error_of_differences():
    def f(t, a, b, top, first):
        return boxed(t, a * b, top, first)

    with pytest.warns(match="not_identified.*'a' and 'b'"):
        fit = mle.fit(model_of(f, {"a": 0.7, "b": 1.1, "top": 90, "first": 4}))
    assert_allclose(fit.params[2:4], optimize.curve_fit(closed, T, Y, [1, 90, 4])[0][1:], rtol=1e-5)


@pytest.mark.parametrize("fail", [lambda: math.log(-1), lambda: np.nan, lambda: np.ones(3)])
def test_a_failure_at_a_trial_point_turns_the_solver_back(fail):
    failures = []

    def f(t, rate, top, first):
        if rate < 0.7:
            failures.append(rate)
            return fail()
        return closed(t, rate, top, first)

    assert_as_curve_fit(mle.fit(model_of(f, {"rate": 1.6, "top": 90, "first": 1})), 1e-4)
    assert failures


def test_a_function_may_write_to_its_arguments_and_reuse_its_result():
    buffer = np.zeros(len(T))

    def f(t, rate, top, first):
        t *= float(rate)
        buffer[:] = closed(t, 1, top, first)
        return buffer

    assert_as_curve_fit(mle.fit(model_of(f)), 1e-4)
    assert_array_equal(T, np.linspace(0.2, 12, 50))


@pytest.mark.parametrize(
    ("f", "cause"),
    [
        (lambda t, b: math.exp(b) * {}["rate"], KeyError),
        (lambda t, b: (b * t)[:, None], ValueError),
        (lambda t, b: None, TypeError),
    ],
)
def test_a_bug_is_an_error_with_its_cause(f, cause):
    with pytest.raises(mle.FormulaError, match="f failed") as caught:
        model_of(f, {"b": 1})
    assert isinstance(caught.value.__cause__, cause)


def test_a_failure_on_new_rows_is_an_error():
    with pytest.raises(mle.FormulaError, match="t_eval"):
        mle.fit(model_of(by_solver)).predict({"t": [3.0, 1, 5]})


def test_an_index_column_holds_integers():
    k = np.arange(50) % 2
    data, start = {"k": k, "y": Y}, {"levels": np.ones(2)}
    model = mle.gaussian(lambda k, levels: np.array(levels)[k], data, response="y", params=start)
    assert_allclose(mle.fit(model).params[:2], [Y[k == 0].mean(), Y[k == 1].mean()], rtol=1e-7)


def test_what_follows_a_fit_is_as_for_the_traced_function(tmp_path):
    own, traced = (mle.fit(model_of(f)) for f in (boxed, closed))
    mle.save(own, tmp_path / "fit.nc")
    copies = (
        mle.load(tmp_path / "fit.nc", model=model_of(boxed)),
        pickle.loads(cloudpickle.dumps(own)),
    )
    new = {"t": [1.0, 20]}
    for fit in (own, *copies):
        assert_allclose(fit.predict(new), traced.predict(new), rtol=1e-5)
    assert_allclose(own.confint("rate"), traced.confint("rate"), rtol=1e-5)
    half = {"t": T[::2], "y": Y[::2]}
    own, traced = (mle.fit(model_of(f), data=half) for f in (boxed, closed))
    assert_allclose(own.std_errors, traced.std_errors, rtol=1e-5)


def test_counts_have_the_observed_information_of_the_traced_function():
    data = {"t": T, "y": np.random.default_rng(0).poisson(closed(T, 0.8, 100, 3))}
    options = {"response": "y", "params": START, "family": "poisson", "link": "identity"}
    own, traced = (mle.fit(mle.regression(f, data, **options)) for f in (boxed, closed))
    assert_allclose(own.params, traced.params, rtol=1e-6)
    assert_allclose(own.std_errors, traced.std_errors, rtol=1e-4)
