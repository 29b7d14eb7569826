"""Priors as a name from a fixed list and some numbers."""

from dataclasses import dataclass

import numpy as np
import pymc as pm
from pymc.distributions.truncated import TruncatedRV
from pytensor.graph.traversal import ancestors
from pytensor.tensor.random.op import RNGConsumerOp
from pytensor.tensor.variable import TensorVariable

from pm_mle.autodiff.expressions import distribution, distribution_name
from pm_mle.autodiff.program import evaluate
from pm_mle.core.errors import ModelError

# The arguments of each ``.dist()``, in the order in which its operation takes them. The operation
# holds the reciprocal of one marked "1/", and zero in the place of "_".
DISTRIBUTIONS = {
    "Beta": "alpha beta",
    "Cauchy": "alpha beta",
    "Exponential": "scale",
    "Flat": "",
    "Gamma": "alpha 1/beta",
    "Gumbel": "mu beta",
    "HalfCauchy": "beta",
    "HalfFlat": "",
    "HalfNormal": "_ sigma",
    "HalfStudentT": "nu sigma",
    "InverseGamma": "alpha beta",
    "Kumaraswamy": "a b",
    "Laplace": "mu b",
    "LogNormal": "mu sigma",
    "Logistic": "mu s",
    "Normal": "mu sigma",
    "Pareto": "alpha m",
    "SkewNormal": "mu sigma alpha",
    "StudentT": "nu mu sigma",
    "Triangular": "lower c upper",
    "TruncatedNormal": "mu sigma lower upper",
    "Uniform": "lower upper",
    "Wald": "mu lam alpha",
    "Weibull": "alpha beta",
}


@dataclass(frozen=True)
class Prior:
    """A scalar distribution, perhaps inside ``pm.Truncated``."""

    name: str
    parameters: dict[str, float]
    truncation: dict[str, float] | None

    def dist(self) -> TensorVariable:
        if self.name not in DISTRIBUTIONS:
            raise ModelError(f"{self.name!r} is not among the priors that can be rebuilt.")
        prior = getattr(pm, self.name).dist(**_arguments(self.parameters))
        if self.truncation is None:
            return prior
        return pm.Truncated.dist(prior, **_arguments(self.truncation))


def _arguments(numbers: dict[str, float]) -> dict[str, np.float64]:
    """An infinite bound is left out, as PyMC chooses its transform by that."""
    return {name: np.float64(value) for name, value in numbers.items() if np.isfinite(value)}


def prior_of(prior: TensorVariable, label: str) -> Prior:
    """Describe a ``.dist()``, or raise if it is outside the list."""
    op, inputs = distribution(prior)
    truncated = isinstance(op, TruncatedRV)
    if truncated:
        # Its inputs are a generator, a size, the parameters and the bounds.
        op, inputs = op.base_rv_op, prior.owner.inputs[2:]
    name = next((n for n in DISTRIBUTIONS if type(op) is getattr(pm, n).rv_type), None)
    keys = DISTRIBUTIONS.get(name or "", "").split()
    random = any(s.owner and isinstance(s.owner.op, RNGConsumerOp) for s in ancestors(inputs))
    if name is None or random or prior.ndim or len(inputs) != len(keys) + 2 * truncated:
        raise ModelError(
            f"The prior of {label!r} ({distribution_name(prior)}) is not one that a file can hold."
        )
    numbers = [float(value.item()) for value in evaluate(inputs)]
    parameters = {
        key.removeprefix("1/"): 1 / value if key.startswith("1/") else value
        for key, value in zip(keys, numbers, strict=False)
        if key != "_"
    }
    bounds = {"lower": numbers[-2], "upper": numbers[-1]} if truncated else None
    return Prior(name, parameters, bounds)
