"""Maximum likelihood by numerical derivatives, with Laplace's integral for random intercepts."""

from functools import cached_property
from itertools import product

import numpy as np
import pandas as pd
from scipy import special, stats

from tests.families.by_scipy import Levels


def slopes(function, point, steps):
    """Central differences (along the first axis) of a function that takes a stack of points."""
    up, down = np.split(function(point + np.r_[np.diag(steps), -np.diag(steps)]), 2)
    return ((up - down).T / (2 * steps)).T


def curvatures(function, point, steps):
    """Second differences, along the first two axes."""
    size, moves = len(steps), np.diag(steps)
    first, second = np.triu_indices(size, 1)
    shifts = np.r_[moves, moves[first] + moves[second]]
    values = function(point + np.r_[shifts, -shifts, 0 * moves[:1]])
    bends = sum(np.split(values[:-1], 2)) - 2 * values[-1]
    found = np.empty((size, size, *bends.shape[1:]))
    found[range(size), range(size)] = bends[:size]
    found[first, second] = found[second, first] = (bends[size:] - bends[first] - bends[second]) / 2
    return (found.T / np.outer(steps, steps)).T


def extrapolated(differences, function, point, steps):
    """Richardson's extrapolation, which removes the error of second order in the steps."""
    return (4 * differences(function, point, steps) - differences(function, point, 2 * steps)) / 3


class Independent:
    """The regression y ~ x + g. Its methods take points as the rows of an array."""

    def __init__(self, case, table):
        self.case, self.table, self.levels = case, table, sorted(set(table.g))[1:]
        names = ["Intercept"] * (case.intercept is not None) + ["x"]
        names += [f"g[T.{level}]" for level in self.levels]
        self.coefficients = [name + suffix for suffix in case.suffixes for name in names]
        self.labels = [*self.coefficients, *self.spreads, *case.auxiliary]

    spreads = ()

    def design(self, table):
        columns = [np.ones(len(table))] * (self.case.intercept is not None) + [table.x]
        return np.array([*columns, *(table.g.to_numpy() == level for level in self.levels)])

    def fixed_parts(self, points, table):
        blocks = np.split(points[:, : len(self.coefficients)], len(self.case.suffixes), axis=1)
        return np.array(blocks) @ self.design(table)

    def predictors(self, points, table):
        return self.fixed_parts(points, table)

    def law(self, points, predictors):
        auxiliary = points.T[len(self.labels) - len(self.case.auxiliary) :, :, None]
        return self.case.law(*predictors, *auxiliary)

    def row_logliks(self, points, predictors):
        law, y = self.law(points, predictors), self.table.y.to_numpy()
        if not self.case.censored:
            return law.logpdf(y)
        side = self.table.side.to_numpy()
        return np.select([side < 0, side > 0], [law.logcdf(y), law.logsf(y)], law.logpdf(y))

    def terms(self, points):
        """The log-likelihood of each independent part of the data."""
        return self.row_logliks(points, self.predictors(points, self.table))

    def loglik(self, points):
        return self.terms(points).sum(axis=1)

    def means_given(self, points, predictors):
        """By point, row and output: the mean, or the chance of each level."""
        law = self.law(points, predictors)
        return np.stack(law.chances if isinstance(law, Levels) else [law.mean()], axis=-1)

    def means(self, points, table):
        return self.means_given(points, self.predictors(points, table))

    def unexplained(self, point, table):
        """The variance that `means` would have if the parameters were known."""
        return 0


class Grouped(Independent):
    """The same with (1 | s): an independent random intercept in each predictor."""

    @cached_property
    def spreads(self):
        parts = (suffix.replace("[", "_").rstrip("]") for suffix in self.case.suffixes)
        return [f"s{part}_sd[Intercept]" for part in parts]

    def _with_effects(self, points, table, effects):
        """The predictors, given effects by shift, point, group and predictor."""
        by_row = np.moveaxis(effects[:, :, table.s.to_numpy()], -1, 0)
        return self.fixed_parts(points, table)[:, None] + by_row

    def _modes(self, points, start):
        """By point and group: the effects' mode, and the curvature and the log density there."""
        count, modes = len(self.spreads), start
        spreads = points[:, None, len(self.coefficients) :][..., :count]
        members = np.eye(self.table.s.max() + 1)[self.table.s]
        origin, steps = np.zeros(count), np.full(count, 0.01)

        def joint(shifts):
            effects = modes + shifts[:, None, None]
            prior = -((effects / spreads) ** 2) / 2 - np.log(np.sqrt(2 * np.pi) * spreads)
            rows = self.row_logliks(points, self._with_effects(points, self.table, effects))
            return rows @ members + prior.sum(axis=-1)

        step = np.inf
        for _ in range(50):
            if np.abs(step).max() > 1e-3:
                # Far from the mode, a heavy-tailed density may curve the wrong way.
                sizes, axes = np.linalg.eigh(curvatures(joint, origin, steps).transpose(2, 3, 0, 1))
                inverse = axes / np.abs(sizes)[:, :, None] @ axes.swapaxes(2, 3)
            step = np.einsum("pgij,jpg->pgi", inverse, slopes(joint, origin, steps / 100))
            modes = modes + step.clip(-0.3, 0.3)
            if np.abs(step).max() < 1e-8:
                curvature = -extrapolated(curvatures, joint, origin, steps).transpose(2, 3, 0, 1)
                return modes, curvature, joint(origin[None])[0]
        raise AssertionError("The reference found no mode.")

    def modes(self, points):
        nothing = np.zeros((1, self.table.s.max() + 1, len(self.spreads)))
        return self._modes(points, self._modes(points.mean(axis=0)[None], nothing)[0])

    def predictors(self, points, table):
        return self._with_effects(points, table, self.modes(points)[0][None])[:, 0]

    def terms(self, points):
        _, curvature, peak = self.modes(points)
        return peak - np.linalg.slogdet(curvature / (2 * np.pi))[1] / 2

    def exact_loglik(self, points, near):
        """By the trapezoid rule, on a grid around the modes at a point that is near."""
        (modes, curvature, _), count = self.modes(near[None]), len(self.spreads)
        steps = 0.7 / np.sqrt(np.einsum("pgii->pgi", curvature))
        grid = np.array([*product(range(-10, 11), repeat=count)])[:, None, None]
        effects, spreads = (
            modes + grid * steps,
            points[:, None, len(self.coefficients) :][..., :count],
        )
        prior = (stats.norm.logpdf(effects, scale=spreads) + np.log(steps)).sum(axis=-1)
        rows = self.row_logliks(points, self._with_effects(points, self.table, effects))
        members = np.eye(self.table.s.max() + 1)[self.table.s]
        return special.logsumexp(rows @ members + prior, axis=0).sum(axis=1)

    def unexplained(self, point, table):
        modes, curvature, _ = self.modes(points := point[None])

        def means(shifts):
            moved = self._with_effects(points, table, modes + shifts[:, None, None])
            return self.means_given(points, moved[:, :, 0])

        gradients = slopes(means, np.zeros(len(self.spreads)), np.full(len(self.spreads), 1e-5))
        return np.einsum(
            "irk,rij,jrk->rk", gradients, np.linalg.inv(curvature[0])[table.s], gradients
        )


class Maximum:
    """A model's maximum, by Newton's method from some values by label that are already close."""

    def __init__(self, model, near, errors):
        self.model, self.labels = model, model.labels
        start, self.units = near[self.labels].to_numpy(), errors[self.labels].to_numpy()
        self.information = -extrapolated(curvatures, model.loglik, start, self.units / 30)
        self.point = self.climb(model, start)
        self.loglik = model.loglik(self.point[None])[0]
        self.params = pd.Series(self.point, self.labels)
        self.covariance = np.linalg.inv(self.information)

    def slopes(self, function, point=None):
        return slopes(function, self.point if point is None else point, self.units / 1000)

    def climb(self, model, point, held=None, tolerance=1e-5):
        """The maximum of a like model, with one parameter held if its label is given."""
        free, point = np.array(self.labels) != held, point.copy()
        for _ in range(30):
            gradient = self.slopes(model.loglik, point)[free]
            step = np.linalg.solve(self.information[np.ix_(free, free)], gradient)
            point[free] += step
            if np.abs(step / self.units[free]).max() < tolerance:
                return point
        raise AssertionError("The reference found no maximum.")

    def profile_drop(self, label, value):
        """Twice the log-likelihood that is lost by holding a parameter at a value."""
        line = self.covariance[place := self.labels.index(label)]
        start = self.point + line / line[place] * (value - self.point[place])
        # The error of the height is the square of that of the point.
        point = self.climb(self.model, start, label, tolerance=1e-3)
        return 2 * (self.loglik - self.model.loglik(point[None])[0])

    def delta(self, function):
        """A function of the parameters, and its variance by the delta method."""
        gradients = self.slopes(function)
        variances = np.einsum("i...,ij,j...->...", gradients, self.covariance, gradients)
        return function(self.point[None])[0], variances
