"""Every family, in every setting, with every tool.

Expected values: the likelihoods of by_scipy.py, maximised and differenced by reference_fit.py.
"""

from functools import cache, cached_property, partial
from itertools import product

import dask
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import pm_mle as mle
from pm_mle.builders.formula import design, packing
from pm_mle.families.registry import FAMILIES
from pm_mle.inference.bootstrap.resampling import Resampler
from pm_mle.likelihoods.factored import Factored
from pm_mle.model import lookups
from pm_mle.result import estimate_of
from tests.families.by_scipy import CASES
from tests.families.reference_fit import Grouped, Independent, Maximum
from tests.partitions.frames import cut
from tests.support import finding, kinds, quiet_fit

SETTINGS = MEMORY, SPARSE, DASK, GROUPED = "memory", "sparse", "dask", "random_effects"
ROWS, LEVELS, GROUPS = 240, list("abcde"), 12

# By setting and tool: the words of the error, and the reason for it.
REFUSALS = {
    (DASK, "bootstrap"): (
        "needs all the rows in memory",
        "With so many rows it differs from the sandwich by less than its own Monte Carlo error.",
    ),
}


@cache
def simulated(name, grouped):
    """Rows from a case's own law, with a factor g or with groups s that have random effects."""
    case, rng, rows = CASES[name], np.random.default_rng(1), np.arange(ROWS)
    x, s, level = rng.normal(size=ROWS), rows % GROUPS, rows % (1 if grouped else len(LEVELS))
    # A response of few outcomes says little, so its groups have to differ more to be told apart.
    spread, index = (1.3 if case.outcomes else 0.6, s) if grouped else (0.2, level)
    quantiles = stats.norm.ppf((np.arange(GROUPS) + 0.5) / GROUPS, scale=spread)
    shifts = np.array([rng.permutation(quantiles) for _ in case.suffixes])
    predictors = (case.intercept or 0) + 0.5 * x + shifts[:, index]
    y = case.law(*predictors, *case.auxiliary.values()).ppf(rng.random(ROWS))
    table = pd.DataFrame({"x": x, "g": np.array(LEVELS)[level], "s": s, "y": y})
    if case.censored:
        low, high = rng.uniform(0.2, 0.8, ROWS), rng.uniform(1, 4, ROWS)
        table = table.assign(y=y.clip(low, high), side=1 * (y > high) - (y < low))
    table["count"] = rng.choice(4, ROWS, p=[0.1, 0.5, 0.2, 0.2])
    return table.astype({"y": int}) if case.discrete else table


class Study:
    """A case in a setting. Its tools share one fit."""

    def __init__(self, name, setting):
        self.name, self.setting, self.case = name, setting, CASES[name]
        self.grouped = setting == GROUPED
        self.table = simulated(name, self.grouped)
        # With one σ, least squares has exact inference, with n - p degrees of freedom.
        self.least_squares = name == "gaussian" and not self.grouped

    def fit_to(self, table, fit=mle.fit, **options):
        formula = "y ~ x" + " + g" * (table.g.nunique() > 1) + " + (1 | s)" * self.grouped
        data = cut(table, [0, 100, 100, len(table)]) if self.setting == DASK else table
        censored = "side" if self.case.censored else None
        model = mle.regression(formula, data, family=self.case.family, censored=censored)
        # The reference's integral is Laplace's. `default_integral` checks the other.
        own = {"quadrature_points": 1, "cov_type": "observed"} if self.grouped else {}
        found = fit(model, **own | options)
        self.assert_in_setting(found)
        return found

    def assert_in_setting(self, fit):
        problem = estimate_of(fit).problem
        assert (problem.partitioning is not None) == (self.setting == DASK)
        assert (problem.hierarchy is not None) == self.grouped
        if self.setting in (MEMORY, SPARSE):
            predictors = problem.observations.regression.predictors
            sparse = sum(isinstance(getattr(p, "design", None), Factored) for p in predictors)
            assert sparse == len(self.case.suffixes) * (self.setting == SPARSE)

    def model_of(self, table):
        return (Grouped if self.grouped else Independent)(self.case, table)

    @cached_property
    def fit(self):
        return self.fit_to(self.table)

    def _maximum(self, key, table, fit):
        """The settings without random effects have the same rows, and so share their maxima."""
        if (key := (self.name, self.grouped, key)) not in _MAXIMA:
            _MAXIMA[key] = Maximum(self.model_of(table), fit.params, fit.std_errors)
        return _MAXIMA[key]

    @property
    def maximum(self):
        return self._maximum("once", self.table, self.fit)

    @property
    def unbiased_point(self):
        """The maximum, but with the residual standard error as the σ of least squares."""
        *others, last = self.maximum.point
        return np.array([*others, last * np.sqrt(self.inflation(self.maximum))])

    def repeated_maximum(self, near):
        return self._maximum("repeated", repeated(self.table, self.table["count"]), near)

    def inflation(self, maximum):
        """RSS / (n - p) over RSS / n, for least squares."""
        rows = len(maximum.model.table)
        return rows / (rows - len(maximum.model.coefficients)) if self.least_squares else 1


_MAXIMA = {}
study_of = cache(Study)


def repeated(table, counts):
    return table.iloc[np.repeat(np.arange(len(table)), counts)]


def assert_estimates(fit, maximum):
    distances = (fit.params[maximum.labels] - maximum.params) / np.sqrt(
        maximum.covariance.diagonal()
    )
    assert_allclose(distances, 0, atol=1e-5)
    assert_allclose(fit.loglik, maximum.loglik, rtol=1e-9)


def assert_covariance(found, expected, labels):
    """To four digits, which second differences give, of the product of the standard errors."""
    units = np.sqrt(np.outer(expected.diagonal(), expected.diagonal()))
    assert_allclose(found.loc[labels, labels] / units, expected / units, atol=1e-4)


def assert_errors(study, fit, maximum):
    covariance, labels = maximum.covariance.copy(), maximum.labels
    count = len(maximum.model.coefficients)
    covariance[:count, :count] *= study.inflation(maximum)
    assert_covariance(fit.cov(), covariance, labels)
    assert_allclose(fit.std_errors[labels], np.sqrt(covariance.diagonal()), rtol=1e-4)


def estimates(study):
    assert kinds(study.fit) == []
    assert sorted(study.fit.params.index) == sorted(study.maximum.labels)
    assert_estimates(study.fit, study.maximum)


def standard_errors(study):
    assert_errors(study, study.fit, study.maximum)


def separation(study):
    """A new level's rows are all zero or all censored. They become certain, and add nothing."""
    extreme, limit = ({"side": 1}, np.inf) if study.case.censored else ({"y": 0}, -np.inf)
    table = pd.concat([study.table, study.table[:6].assign(g="z", **extreme)], ignore_index=True)
    fit, runaways = study.fit_to(table, quiet_fit), [f"g[T.z]{s}" for s in study.case.suffixes]
    assert kinds(fit) == ["separation"]
    assert list(finding(fit, "separation").parameters) == runaways
    assert (fit.params[runaways] == limit).all()
    assert_estimates(fit, study.maximum)
    assert_errors(study, fit, study.maximum)


def profile(study):
    label, maximum = f"x{study.case.suffixes[-1]}", study.maximum
    low, high = study.fit.confint(label).loc[label]
    cutoff = stats.chi2.ppf(0.95, 1)
    if study.least_squares:
        spare = ROWS - len(maximum.model.coefficients)
        cutoff = ROWS * np.log1p(stats.f.ppf(0.95, 1, spare) / spare)
    assert low < maximum.params[label] < high
    assert_allclose([maximum.profile_drop(label, end) for end in (low, high)], cutoff, rtol=1e-4)


def sandwich(study):
    by_row, by_cluster = study.fit.cov("hc0"), study.fit.cov(clusters="s")
    maximum = study.maximum
    moves = maximum.slopes(maximum.model.terms).T @ maximum.covariance
    assert_covariance(by_row, moves.T @ moves, maximum.labels)
    # With random effects, the reference's terms are those of the groups already.
    sums = moves if study.grouped else pd.DataFrame(moves).groupby(study.table.s).sum().to_numpy()
    # The factors of R's vcovCL.
    factor = GROUPS / (GROUPS - 1)
    if study.least_squares:
        factor *= (ROWS - 1) / (ROWS - len(maximum.model.coefficients))
    assert_covariance(by_cluster, factor * sums.T @ sums, maximum.labels)


def recorded_bootstrap(fit, draws, kind):
    """A bootstrap, and its replicates: new responses, or how often each row was drawn."""
    replicates, draw = [], Resampler.draw

    def recording(*arguments):
        replicates.extend(drawn := draw(*arguments))
        return drawn

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Resampler, "draw", recording)
        return fit.bootstrap(draws, kind=kind, random_seed=0, progressbar=False), replicates


def with_copied_groups(table, counts):
    """Each copy of a group is a group of its own."""
    rows = repeated(table, counts)
    return rows.assign(s=pd.factorize(rows.s + GROUPS * rows.groupby(level=0).cumcount())[0])


def bootstrap(study):
    """Each draw is the maximum for its replicate, as the reference's gradient there shows."""
    tables = {
        "parametric": lambda y: study.table.assign(y=y),
        "case": partial(with_copied_groups if study.grouped else repeated, study.table),
    }
    # An exact row's censoring limits are unknown.
    for kind in ["case"] if study.case.censored else tables:
        result, replicates = recorded_bootstrap(study.fit, 2, kind)
        maximum = study.maximum
        assert result.counts == {"ok": 2}
        for point, replicate in zip(
            result.draws[maximum.labels].to_numpy(copy=True), replicates, strict=True
        ):
            # The replicates of σ in least squares are residual standard errors.
            point[-1] /= np.sqrt(study.inflation(maximum))
            gradient = maximum.slopes(study.model_of(tables[kind](replicate)).loglik, point)
            assert np.sqrt(gradient @ maximum.covariance @ gradient) < 1e-4
            assert np.abs((point - maximum.point) / maximum.units).max() > 0.1
        if kind == "parametric" and not study.grouped:
            low, high = levels_around(
                fitted_law(study, study.table), np.array(replicates), study.case
            )
            levels = np.random.default_rng(0).uniform(low, high)
            assert stats.kstest(levels.ravel(), "uniform").pvalue > 1e-3


def fitted_law(study, table):
    model, points = study.maximum.model, study.unbiased_point[None]
    return model.law(points, model.predictors(points, table))


def levels_around(law, y, case):
    """P(Y < y) and P(Y ≤ y)."""
    return law.cdf(y - case.discrete), law.cdf(y)


def assert_predictions(study, fit):
    new, maximum = study.table[:9].assign(x=np.linspace(-2, 2, 9)), study.maximum
    found = fit.predict(new[["x", "g", "s"]], interval="confidence")
    means, variances = maximum.delta(lambda points: maximum.model.means(points, new))
    variances = variances * study.inflation(maximum) + maximum.model.unexplained(maximum.point, new)
    assert_allclose(pd.DataFrame(found.estimate), means, rtol=1e-5, atol=1e-6)
    assert_allclose(pd.DataFrame(found.std_error), np.sqrt(variances), rtol=1e-4)
    assert np.all((found.conf_low < found.estimate) & (found.estimate < found.conf_high))
    return new


def predictions(study):
    new = assert_predictions(study, study.fit)
    if study.case.outcomes:
        with pytest.raises(mle.Error, match="one of a few outcomes"):
            study.fit.predict(new, quantile=0.8)
        return
    expected = fitted_law(study, new).ppf(0.8)[0]
    assert_allclose(study.fit.predict(new, quantile=0.8).estimate, expected, rtol=1e-5, atol=1e-6)


def deviances(model, point):
    """Twice what each row would gain with a predictor of its own, found by ternary search."""
    fitted = model.predictors(points := point[None], model.table)
    if model.case.outcomes:
        return -2 * model.row_logliks(points, fitted)[0]
    low, high = fitted[0] - 40, fitted[0] + 40
    for _ in range(14):
        grid = np.linspace(low[0], high[0], 9)
        heights = np.nan_to_num(model.row_logliks(points, grid[None]), nan=-np.inf)
        best = np.take_along_axis(grid, heights.argmax(axis=0)[None], axis=0)
        low, high = best - (grid[1] - grid[0]), best + (grid[1] - grid[0])
    return 2 * (heights.max(axis=0) - model.row_logliks(points, fitted)[0])


def residuals(study):
    found = {k: study.fit.residuals(k) for k in ("response", "pearson", "deviance", "quantile")}
    law, y, case = fitted_law(study, study.table), study.table.y.to_numpy(), study.case
    excess, variance = y - law.mean(), law.var()
    if len(case.suffixes) > 1:
        # Levels with no order have the residual of the indicator of the row's own.
        chance = np.exp(law.logpdf(y))
        excess, variance = 1 - chance, chance * (1 - chance)
    assert_allclose(found["response"], excess[0], rtol=1e-5, atol=1e-5)
    assert_allclose(found["pearson"], (excess / np.sqrt(variance))[0], rtol=1e-5, atol=1e-5)
    with np.errstate(all="ignore"):
        expected = deviances(study.maximum.model, study.unbiased_point)
    assert_allclose(found["deviance"] ** 2, expected, rtol=1e-5, atol=1e-5)
    low, high = levels_around(law, y, case)
    if case.censored:
        low, high = np.where(study.table.side < 0, 0, low), np.where(study.table.side > 0, 1, high)
    levels = stats.norm.cdf(found["quantile"])
    assert_allclose(levels, levels.clip(low[0], high[0]), atol=1e-5)


def population_means(model, points, table):
    """The means, averaged over any random intercepts by Gauss-Hermite quadrature."""
    nodes, weights = np.polynomial.hermite_e.hermegauss(20)
    count, fixed = len(model.spreads), model.fixed_parts(points, table)
    spreads = points.T[len(model.coefficients) :][:count, :, None]
    return sum(
        np.prod(weights[own] / weights.sum())
        * model.means_given(points, fixed + (spreads * nodes[own, None, None] if count else 0))
        for own in map(list, product(range(len(nodes)), repeat=count))
    )


def marginal_effects(study):
    found, maximum, table = study.fit.marginal_effects(), study.maximum, study.table
    levels = maximum.model.levels

    def effects(points):
        def average(**changed):
            return population_means(maximum.model, points, table.assign(**changed)).mean(axis=1)

        slope, first = (
            (average(x=table.x + 1e-3) - average(x=table.x - 1e-3)) / 2e-3,
            average(g="a"),
        )
        return np.hstack([slope, *(average(g=level) - first for level in levels)])

    values, variances = maximum.delta(effects)
    assert list(found.index.unique(0)) == ["x", *(f"g[T.{level}]" for level in levels)]
    assert_allclose(found.estimate, values, rtol=1e-5, atol=1e-6)
    assert_allclose(found.std_error, np.sqrt(variances * study.inflation(maximum)), rtol=1e-4)


def frequency_weights(study):
    fit = study.fit_to(study.table, freq_weights="count")
    maximum = study.repeated_maximum(near=fit)
    assert fit.nobs == study.table["count"].sum()
    assert_estimates(fit, maximum)
    assert_errors(study, fit, maximum)


def default_integral(study):
    """The gradient of the integral on a fine grid is nothing, in standard errors."""
    fit, maximum = study.fit_to(study.table, quadrature_points=None), study.maximum
    point = fit.params[maximum.labels].to_numpy()
    exact = partial(maximum.model.exact_loglik, near=point)
    gradient = maximum.slopes(exact, point)
    assert np.sqrt(gradient @ maximum.covariance @ gradient) < 0.005
    assert_allclose(fit.loglik, exact(point[None]), atol=1e-3)


def save_and_load(study):
    mle.save(study.fit, "fit.nc")
    loaded = mle.load("fit.nc")
    pd.testing.assert_frame_equal(loaded.summary(), study.fit.summary())
    assert_estimates(loaded, study.maximum)
    assert_predictions(study, loaded)


TOOLS = {
    tool.__name__: tool
    for tool in (
        estimates,
        standard_errors,
        separation,
        profile,
        sandwich,
        bootstrap,
        predictions,
        residuals,
        marginal_effects,
        frequency_weights,
        default_integral,
        save_and_load,
    )
}


def cells():
    """Family by family, so that a worker's run of cells shares its fits."""
    names = dict.fromkeys([*FAMILIES, *CASES])
    for name, setting, tool in product(names, SETTINGS, TOOLS):
        case = CASES.get(name)
        if tool == "default_integral" and setting != GROUPED:
            continue
        # A density falls on both sides of an exact continuous response, which cannot separate.
        if tool != "separation" or case is None or case.discrete or case.censored:
            yield name, setting, tool


@pytest.mark.parametrize(("name", "setting", "tool"), list(cells()))
def test_toolkit(name, setting, tool, monkeypatch, tmp_path):
    assert name in CASES, f"The family {name!r} needs a reference in by_scipy.py."
    monkeypatch.chdir(tmp_path)
    if setting == SPARSE:
        # These let a small factor take the path of one with many levels.
        for module in (design, packing):
            monkeypatch.setattr(module, "MANY_LEVELS", len(LEVELS) - 1)
        monkeypatch.setattr(lookups, "_LEAST_COLUMNS", len(LEVELS) - 1)
        monkeypatch.setattr(lookups, "_LEAST_CELLS", ROWS)
    study = study_of(name, setting)
    refusal = REFUSALS.get((setting, tool))
    with dask.config.set(scheduler="synchronous"):
        if refusal is None:
            TOOLS[tool](study)
            return
        assert study.fit.converged
        with pytest.raises(mle.ModelError, match=refusal[0]):
            TOOLS[tool](study)
