"""Profile intervals against lmfit, and the bootstrap against a loop over statsmodels."""

import warnings

import lmfit
import numpy as np
import statsmodels.api as sm
from scipy import stats
from scipy.optimize import least_squares
from scipy.special import expit

import pm_mle as mle
from benchmarks.nist import expression, lmfit_minimizer
from benchmarks.timing import heading, milliseconds, race, row
from tests.references import nist_data, nist_model, nist_problems


def profiles():
    columns = ("pm_mle", "lmfit.conf_interval", "speed", "worst error of F, pm_mle", "and lmfit")
    heading("All 95% profile intervals, from a finished fit", "NIST problem", *columns)
    for name, problem in nist_problems("nonlinear").items():
        if name not in ("Rat43", "Gauss1", "Thurber"):
            continue
        data = nist_data(name, problem)
        fit = mle.fit(nist_model(problem, data, problem["start2"]))
        minimizer = lmfit_minimizer(problem, data, problem["start2"])
        peer = minimizer.minimize()
        contenders = {
            "ours": fit.confint,
            "lmfit": lambda m=minimizer, peer=peer: lmfit.conf_interval(m, peer, sigmas=[0.95]),
        }
        times, results = race(contenders, rounds=5)
        ends = [[low[1], high[1]] for low, _, high in results["lmfit"].values()]
        misses = [
            deviance_miss(problem, data, found) for found in (results["ours"].to_numpy()[:-1], ends)
        ]
        speed = f"{times['lmfit'] / times['ours']:.1f}×"
        row(name, *map(milliseconds, times.values()), speed, *(f"{miss:.0e}" for miss in misses))


def deviance_miss(problem, data, ends):
    """The worst relative error of F at some ends, by SciPy's least squares in 20 small steps."""
    best, y = np.array(problem["estimate"]), expression(problem["response"], data)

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


def bootstraps(rows=500, columns=6, draws=1000):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(rows, columns))
    y = (rng.random(rows) < expit(x @ rng.normal(0, 0.5, columns))) * 1
    named, design = {f"x{i}": column for i, column in enumerate(x.T)}, sm.add_constant(x)
    fit = mle.fit(mle.bernoulli(f"y ~ {' + '.join(named)}", named | {"y": y}))
    peer = sm.Logit(y, design).fit(disp=0)
    fitted = peer.predict()

    def replicate(kind):
        if kind == "parametric":
            return (rng.random(rows) < fitted) * 1, design
        chosen = rng.integers(rows, size=rows)
        return y[chosen], design[chosen]

    def loop(kind):
        # It starts each refit at the estimate, as pm_mle does.
        refits = [sm.Logit(*replicate(kind)).fit(peer.params, disp=0).params for _ in range(draws)]
        return np.std(refits, axis=0)

    title = f"{draws:,} bootstrap refits of a {rows} × {columns} logistic model"
    heading(title, "", "pm_mle", "statsmodels loop", "speed", "largest gap in the errors")
    for kind in ("parametric", "case"):
        times, results = race(
            {
                "ours": lambda k=kind: fit.bootstrap(draws, kind=k).std_errors,
                "peer": lambda k=kind: loop(k),
            },
            rounds=5,
        )
        gap = np.abs(results["ours"] / results["peer"] - 1).max()
        speed = f"{times['peer'] / times['ours']:.1f}×"
        row(kind, milliseconds(times["ours"]), milliseconds(times["peer"]), speed, f"{gap:.0%}")


def main():
    with warnings.catch_warnings(action="ignore"):
        profiles()
    bootstraps()
