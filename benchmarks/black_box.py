"""Curves that solve a differential equation: calls and time to standard errors, against lmfit."""

import inspect
from functools import partial, wraps

import lmfit
import numpy as np
from scipy.integrate import solve_ivp

import pm_mle as mle
from benchmarks.timing import heading, milliseconds, race, row

TOLERANCES = {"default": {}, "tight": {"rtol": 1e-9, "atol": 1e-11}}


def solved(slopes, first, t, options):
    return solve_ivp(slopes, (0, t[-1]), first, t_eval=t, **options).y


def logistic(t, rate, top, first, **options):
    return solved(lambda _, n: rate * n * (1 - n / top), [first], t, options)[0]


def dose(t, out, there, back, volume, **options):
    flows = np.array([[-out - there, back], [there, -back]])
    return solved(lambda _, amounts: flows @ amounts, [100, 0], t, options)[0] / volume


def sir(t, beta, gamma, **options):
    def slopes(_, u):
        return [-beta * u[0] * u[1], (beta * u[0] - gamma) * u[1]]

    return solved(slopes, [0.99, 0.01], t, options)[1]


def predators(t, birth, eaten, death, fed, **options):
    def slopes(_, u):
        return [u[0] * (birth - eaten * u[1]), u[1] * (fed * u[0] - death)]

    return solved(slopes, [10, 5], t, options)[0]


# Each has its function, its last time, its true parameters and its σ.
CASES = {
    "logistic growth": (logistic, 12, [0.8, 100, 3], 2.0),
    "two compartments": (dose, 12, [0.4, 0.9, 0.5, 5], 0.15),
    "SIR": (sir, 60, [0.5, 0.15], 0.01),
    "Lotka-Volterra": (predators, 15, [1.1, 0.4, 0.4, 0.1], 0.4),
}


def problem(name, tolerance, seed=0):
    """A curve that counts its calls, its data, and a start within a tenth of the truth."""
    function, last, truth, sigma = CASES[name]
    rng, t = np.random.default_rng(seed), np.linspace(0, last, 61)[1:]
    y = function(t, *truth, **TOLERANCES["tight"]) + rng.normal(0, sigma, len(t))
    arguments = list(inspect.signature(function).parameters.values())[:-1]

    @wraps(function)
    def curve(**values):
        curve.calls += 1
        return function(**values, **TOLERANCES[tolerance])

    curve.__signature__, curve.calls = inspect.Signature(arguments), 0
    start = truth * rng.uniform(0.9, 1.1, len(truth))
    return curve, {"t": t, "y": y}, {a.name: v for a, v in zip(arguments[1:], start, strict=True)}


def ours(curve, data, start):
    curve.calls = 0
    fit = mle.fit(mle.gaussian(curve, data, response="y", params=start))
    return fit.params[list(start)].to_numpy(), fit.std_errors[list(start)].to_numpy(), curve.calls


def peer(curve, data, start):
    curve.calls = 0
    found = lmfit.minimize(
        lambda p: curve(t=data["t"], **p.valuesdict()) - data["y"], lmfit.create_params(**start)
    )
    values, errors = np.array([(p.value, p.stderr) for p in found.params.values()], float).T
    return values, errors, curve.calls


def main():
    columns = ("calls", "lmfit's", "time", "lmfit's", "worst standard error", "lmfit's")
    heading("solve_ivp as a black box", "model", "tolerance", *columns)
    for name in CASES:
        exact = peer(*problem(name, "tight"))[1]
        for tolerance in TOLERANCES:
            case = problem(name, tolerance)
            times, results = race({run: partial(run, *case) for run in (ours, peer)}, rounds=3)
            errors = (f"{np.abs(each[1] / exact - 1).max():.2%} off" for each in results.values())
            calls = (each[2] for each in results.values())
            row(name, tolerance, *calls, *map(milliseconds, times.values()), *errors)
