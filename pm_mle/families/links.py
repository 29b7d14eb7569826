"""Links of a binary response, accurate far into both tails."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import special

from pm_mle.core.arrays import EPS, Array

# A negative log probability, with its first and second derivatives in the predictor.
type Loss = tuple[Array, Array, Array]


@dataclass(frozen=True)
class Link:
    """How a predictor η gives a probability."""

    name: str
    probability: Callable[[Array], Array]
    inverse: Callable[[Array], Array]
    success: Callable[[Array], Loss]
    failure: Callable[[Array], Loss]
    # Whether failure at η mirrors success at -η.
    symmetric: bool = False
    # The values of η at which the probability is 0 and 1.
    domain: tuple[float, float] = (-np.inf, np.inf)

    def __reduce__(self) -> tuple[object, ...]:
        # SciPy's functions name no module, so pickle would search them all, PyMC's aliases too.
        return _named, (self.name,)

    def slope(self, eta: Array) -> Array:
        """The derivative of the probability."""
        if self.has_edge:
            return np.exp(eta) if self.name == "log" else np.ones_like(eta)
        loss, slope, _ = self.success(eta)
        return np.asarray(np.where(np.isinf(eta), 0, -slope * np.exp(-loss)))

    def information(self, eta: Array) -> Array:
        """The expected information of one trial about its predictor: p′² / p(1 - p)."""
        product = -self.success(eta)[1] * self.failure(eta)[1]
        # At an edge it is infinite. The cap lets a row that no parameter moves count for nothing.
        return np.minimum(np.nan_to_num(np.abs(product), nan=0.0), 1 / EPS)

    @property
    def has_edge(self) -> bool:
        """Whether a finite predictor can leave the range of probabilities."""
        return bool(np.isfinite(self.domain).any())


def _named(name: str) -> Link:
    return LINKS[name]


def _logit_success(eta: Array) -> Loss:
    # In place where it can be: this is the inner loop of the commonest large fit.
    tail = np.abs(eta)
    np.exp(np.negative(tail, out=tail), out=tail)
    slope = np.maximum(tail, eta < 0)
    loss = np.log1p(tail)
    loss -= np.minimum(eta, 0)
    larger = tail + 1
    np.divide(-1, larger, out=larger)
    slope *= larger
    tail *= larger
    tail *= larger
    return loss, slope, tail


def _probit_success(eta: Array) -> Loss:
    hazard = np.sqrt(2 / np.pi) / special.erfcx(-eta / np.sqrt(2))
    curvature = np.where(eta < -1e4, 1.0, hazard * (hazard + eta))
    return -special.log_ndtr(eta), -hazard, curvature


def _mirrored(loss: Loss) -> Loss:
    return loss[0], -loss[1], loss[2]


def _logit_failure(eta: Array) -> Loss:
    return _mirrored(_logit_success(-eta))


def _probit_failure(eta: Array) -> Loss:
    return _mirrored(_probit_success(-eta))


def log1mexp(x: Array) -> Array:
    """log(1 - exp(-x)), switching formulas where Mächler (2012) does."""
    return np.where(x > np.log(2), np.log1p(-np.exp(-x)), np.log(-np.expm1(-x)))


def _cloglog_probability(eta: Array) -> Array:
    return np.asarray(-np.expm1(-np.exp(np.minimum(eta, 700))))


def _cloglog_inverse(probability: Array) -> Array:
    return np.asarray(np.log(-np.log1p(-probability)))


def _cloglog_success(eta: Array) -> Loss:
    rate = np.exp(np.minimum(eta, 700))
    hazard = 1 / special.exprel(rate)
    loss = np.where(eta < -37, -eta, -log1mexp(rate))
    return loss, -hazard, hazard * np.where(rate < 1e-6, rate / 2, hazard + rate - 1)


def _cloglog_failure(eta: Array) -> Loss:
    rate = np.exp(eta)
    return rate, rate, rate


def _log_success(eta: Array) -> Loss:
    return np.where(eta > 0, np.inf, -eta), np.full_like(eta, -1), np.zeros_like(eta)


def _log_failure(eta: Array) -> Loss:
    odds = 1 / np.expm1(-eta)
    return np.where(eta >= 0, np.inf, -log1mexp(-eta)), odds, odds * (1 + odds)


def _identity_success(eta: Array) -> Loss:
    return np.where((eta < 0) | (eta > 1), np.inf, -np.log(eta)), -1 / eta, 1 / eta**2


def _identity_failure(eta: Array) -> Loss:
    rest = 1 - eta
    return np.where((eta < 0) | (eta > 1), np.inf, -np.log1p(-eta)), 1 / rest, 1 / rest**2


LINKS = {
    link.name: link
    for link in (
        Link("logit", special.expit, special.logit, _logit_success, _logit_failure, True),
        Link("probit", special.ndtr, special.ndtri, _probit_success, _probit_failure, True),
        Link("cloglog", _cloglog_probability, _cloglog_inverse, _cloglog_success, _cloglog_failure),
        Link("log", np.exp, np.log, _log_success, _log_failure, domain=(-np.inf, 0)),
        Link(
            "identity", np.asarray, np.asarray, _identity_success, _identity_failure, domain=(0, 1)
        ),
    )
}
