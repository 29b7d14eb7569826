"""Independent answers: log-likelihoods written in NumPy and SciPy, and maximised by SciPy."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import optimize, special, stats
from statsmodels.tools.numdiff import approx_fprime, approx_hess

# The trapezoid rule converges geometrically on a smooth integrand that vanishes at both ends.
NODES = np.linspace(-8, 8, 321)
LOG_WEIGHTS = stats.norm.logpdf(NODES) + np.log(NODES[1] - NODES[0])


@dataclass
class Start:
    """A parameter's start on the whole line, and the map from there to its own range."""

    free: np.ndarray
    natural: object = np.asarray


def positive(value):
    return Start(np.log(value), np.exp)


def unit(value):
    return Start(special.logit(value), special.expit)


class Answer:
    """The maximum of `loglik`, whose arguments are named by the `starts`.

    An argument that has the name of a variable of the model is compared with its estimate. The
    `tolerance` is for the log-likelihood, and is larger where either side approximates an integral.
    Standard errors are compared unless `errors` says that the observed information is not theirs.
    """

    def __init__(self, loglik, *, tolerance=1e-4, errors=True, **starts):
        self.function, self.tolerance, self.errors = loglik, tolerance, errors
        self.starts = {
            name: start if isinstance(start, Start) else Start(np.asarray(start, dtype=float))
            for name, start in starts.items()
        }
        self.names = [name for name, s in self.starts.items() for _ in range(np.size(s.free))]

    def values(self, point):
        ends = np.cumsum([np.size(start.free) for start in self.starts.values()])
        return {
            name: start.natural(part.reshape(np.shape(start.free)))
            for (name, start), part in zip(self.starts.items(), np.split(point, ends), strict=False)
        }

    def natural(self, point):
        return np.concatenate([np.ravel(value) for value in self.values(point).values()])

    def loss(self, point):
        try:
            with np.errstate(all="ignore"):
                value = -np.sum(self.function(**self.values(point)))
        except (np.linalg.LinAlgError, ValueError):
            return 1e10
        return value if np.isfinite(value) else 1e10

    @cached_property
    def point(self):
        start = np.concatenate([[], *(np.ravel(start.free) for start in self.starts.values())])
        return _least(self.loss, start)

    @property
    def loglik(self):
        return -self.loss(self.point)

    @cached_property
    def covariance(self):
        return np.linalg.inv(approx_hess(self.point, self.loss))

    @property
    def std_errors(self):
        slopes = np.atleast_2d(approx_fprime(self.point, self.natural, centered=True))
        return np.sqrt(np.diag(slopes @ self.covariance @ slopes.T))

    def fall(self, index, value):
        """How far the profile log-likelihood lies below the maximum, at a value of one element."""
        natural = self.starts[self.names[index]].natural
        held = {np.exp: np.log, special.expit: special.logit}.get(natural, float)(value)
        path = self.covariance[index] / self.covariance[index, index]
        starts = (self.point, self.point + path * (held - self.point[index]))

        def loss(others):
            return self.loss(np.insert(others, index, held))

        start = min((np.delete(each, index) for each in starts), key=loss)
        return loss(_least(loss, start)) + self.loglik


def _least(loss, start):
    if not start.size:
        return start
    return optimize.minimize(loss, start, method="BFGS", jac="3-point", tol=1e-5).x


def over_groups(rows, group):
    """Integrates out one standard normal effect for each group.

    `rows` has each row's log density, with a column for each of the `NODES`.
    """
    sums = np.zeros((np.max(group) + 1, len(NODES)))
    np.add.at(sums, group, rows)
    return special.logsumexp(sums + LOG_WEIGHTS, axis=1)


def gaussian(residuals, covariance):
    """The log density of a vector, or of each row of a matrix."""
    factor = stats.Covariance.from_cholesky(np.linalg.cholesky(covariance))
    return stats.multivariate_normal.logpdf(residuals, np.zeros(len(covariance)), factor)


def triangle(packed):
    """The covariance whose Cholesky factor has these elements, row by row."""
    size = int(np.sqrt(2 * len(packed)))
    factor = np.zeros((size, size))
    factor[np.tril_indices(size)] = packed
    return factor @ factor.T
