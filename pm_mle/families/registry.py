"""The families that are written by hand, and which of them a PyMC distribution is."""

from pkgutil import resolve_name

import numpy as np
from pymc.distributions.censored import CensoredRV
from pymc.distributions.distribution import DiracDeltaRV
from pymc.distributions.mixture import MixtureRV
from pytensor.tensor import TensorVariable

from pm_mle.autodiff.expressions import distribution, distribution_name, literal
from pm_mle.families.base import Family, Match
from pm_mle.families.patterns import Context

# Each is a module of this package and its class. Where two match, the first is taken.
_REGISTERED = (
    "gaussian.Gaussian",
    "binomial.Binomial",
    "poisson.Poisson",
    "negative_binomial.NegativeBinomial",
    "zero_inflated.ZeroInflatedPoisson",
    "zero_inflated.ZeroInflatedNegativeBinomial",
    "gamma.Gamma",
    "beta.Beta",
    "student_t.StudentT",
    "lognormal.LogNormal",
    "weibull.Weibull",
    "cumulative.Cumulative",
    "categorical.Categorical",
)

FAMILIES: dict[str, type[Family]] = {
    family.name: family
    for family in (resolve_name(f"{__package__}.{path}") for path in _REGISTERED)
}


def match(variable: TensorVariable, context: Context) -> Match | None:
    """The family of a random variable; None if none was written for it."""
    op, parameters = distribution(variable)
    if isinstance(op, CensoredRV):
        return _censored(parameters, context)
    matches = (family.match(op, parameters, context) for family in FAMILIES.values())
    found = next(filter(None, matches), None)
    return None if found is None or any(map(context.varies, found.known.values())) else found


def _censored(parameters: list[TensorVariable], context: Context) -> Match | None:
    inner, *ends = parameters
    found = match(inner, context)
    if found is None or found.known or any(map(context.varies, ends)):
        return None
    family = found.family(np.zeros(0))
    if family.has_levels or family.counts is not None:
        return None
    pairs = zip(("lower", "upper"), ends, (-np.inf, np.inf), strict=True)
    known = {side: end for side, end, none in pairs if literal(end) != none}
    return found._replace(description=f"{found.description}, censored", known=known)


def written_arguments(variable: TensorVariable) -> dict[str, TensorVariable]:
    """A distribution's arguments as they were written, if PyMC has turned them into others."""
    op, parameters = distribution(variable)
    found = (family.written_arguments(op, parameters) for family in FAMILIES.values())
    return next(filter(None, found), {})


def display_name(variable: TensorVariable) -> str:
    """A distribution's name, with those of its parts where PyMC's own says too little."""
    op, parameters = distribution(variable)
    if isinstance(op, CensoredRV):
        return f"{display_name(parameters[0])}, censored"
    hurdle = distribution_name(variable) == "Hurdle"
    if not (hurdle or isinstance(op, MixtureRV)):
        return distribution_name(variable)
    parts = parameters[1:]
    names = " and ".join(dict.fromkeys(map(display_name, parts)))
    first, values = distribution(parts[0])
    if len(parts) == 2 and isinstance(first, DiracDeltaRV) and literal(values[0]) == 0:
        other = display_name(parts[1])
        return f"Hurdle {other.removeprefix('Truncated')}" if hurdle else f"Zero-inflated {other}"
    return f"{names} mixture"
