"""Profile intervals of curves against lmfit's, on NIST's problems and two exponentials."""

import warnings

import lmfit
import numpy as np
from scipy import stats
from scipy.optimize import least_squares

import pm_mle as mle
from benchmarks.nist import expression, lmfit_minimizer
from benchmarks.timing import heading, milliseconds, race, row
from tests.references import nist_data, nist_model, nist_problems


def problems():
    x = np.linspace(0, 10, 60)
    y = 3 * np.exp(-x / 0.8) + 2 * np.exp(-x / 4) + np.random.default_rng(0).normal(0, 0.05, 60)
    decays = {"mean": "b1*exp(-x/b2)+b3*exp(-x/b4)", "response": "y", "start2": [3, 0.8, 2, 4]}
    yield "two exponentials", decays, {"x": x, "y": y}
    for name, problem in nist_problems("nonlinear").items():
        yield name, problem, nist_data(name, problem)


def deviance_miss(problem, data, best, ends):
    """The worst relative error of F at some ends, by SciPy's least squares in 20 small steps."""
    y = expression(problem["response"], data)

    def residuals(rest, index, value):
        values = {f"b{i}": b for i, b in enumerate(np.insert(rest, index, value), 1)}
        return expression(problem["mean"], data | values) - y

    lowest, df = np.square(residuals(best[1:], 0, best[0])).sum(), len(y) - len(best)
    misses = []
    for index, end in ((index, end) for index, pair in enumerate(ends) for end in pair):
        rest = np.delete(best, index)
        for value in np.linspace(best[index], end, 21)[1:]:
            found = least_squares(
                residuals,
                rest,
                jac="cs",
                args=(index, value),
                x_scale="jac",
                ftol=1e-14,
                xtol=1e-14,
            )
            rest = found.x
        misses.append((2 * found.cost / lowest - 1) * df / stats.f.ppf(0.95, 1, df) - 1)
    return np.abs(misses).max()


def compare(name, problem, data):
    fit = mle.fit(nist_model(problem, data, problem["start2"]))
    minimizer = lmfit_minimizer(problem, data, problem["start2"])
    peer = minimizer.minimize()

    def by_lmfit():
        try:
            found = lmfit.conf_interval(minimizer, peer, sigmas=[0.95])
        except (ValueError, lmfit.minimizer.MinimizerException):
            return np.nan
        return np.array([[low[1], high[1]] for low, _, high in found.values()])

    times, results = race({"ours": fit.confint, "lmfit": by_lmfit}, rounds=3)
    misses = [
        f"{deviance_miss(problem, data, fit.params.to_numpy()[:-1], ends):.0e}"
        if np.isfinite(ends).all()
        else "no interval"
        for ends in (results["ours"].to_numpy()[:-1], results["lmfit"])
    ]
    row(name, *map(milliseconds, times.values()), f"{times['lmfit'] / times['ours']:.1f}×", *misses)


def main():
    columns = ("pm_mle", "lmfit.conf_interval", "speed", "worst error of F, pm_mle", "and lmfit")
    heading("All 95% profile intervals, from a finished fit", "problem", *columns)
    with warnings.catch_warnings(action="ignore"):
        for case in problems():
            compare(*case)
