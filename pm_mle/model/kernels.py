"""Finds the kernels of Gaussian processes: correlations that fall off with a distance."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pytensor.scalar as ps
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors
from pytensor.tensor.linalg import Cholesky

from pm_mle.autodiff.expressions import distribution, literal, substitute
from pm_mle.autodiff.functions import Function
from pm_mle.autodiff.kernels import scalar_op
from pm_mle.core.arrays import Array
from pm_mle.families.patterns import operands
from pm_mle.model.problem import Problem
from pm_mle.model.roles import parents

# An exponent with more coordinates than this has latent positions in it, and not just lengths.
_MAX_LENGTHS = 30


class Kernel(NamedTuple):
    """Correlations of about exp(−|exponent|), where the exponent is a distance over a length."""

    exponent: Function
    # The coordinates that stretch the distances, whether they are lengths, rates or their logs.
    lengths: Array
    # Those of the whole covariance that are in no exponent: amplitudes and noise.
    amplitudes: Array


def find_kernels(problem: Problem) -> list[Kernel]:
    """The kernels in the likelihood's covariance matrices that have a length to estimate."""
    roles, coordinates = problem.roles, problem.coordinates
    if roles.recipe is not None or not (covariances := list(_covariances(problem))):
        return []

    def function(graphs: list[Variable]) -> Function:
        known = [g for g in graphs if set(parents(roles.model, [g])) <= set(roles.parameters)]
        return Function(coordinates.inputs, substitute(known, coordinates.naturals), problem.data)

    parts = list(ancestors(covariances, blockers=roles.model.basic_RVs))
    exponents = [function([e]) for part in parts if (e := _exponent(part)) is not None]
    # A period is no length: every multiple of it is another maximum, so its start must be good.
    periods = function([a for part in parts for a in operands(part, ps.Sin)]).columns
    scales = function([rv for rv in parts if rv in roles.parameters]).columns
    amplitudes = np.setdiff1d(scales, [c for exponent in exponents for c in exponent.columns])
    found = (Kernel(e, np.setdiff1d(e.columns, periods), amplitudes) for e in exponents)
    return [kernel for kernel in found if 0 < len(kernel.lengths) <= _MAX_LENGTHS]


def _covariances(problem: Problem) -> Iterator[Variable]:
    """The matrices of multivariate distributions, and any that the model factorises itself."""
    roles = problem.roles
    sources = list(roles.likelihood_potentials)
    for rv in (*roles.observed, *roles.latent):
        op, parameters = distribution(rv)
        sources += parameters
        if getattr(op, "ndim_supp", 0) and len(parameters) > 1:
            yield from (each for each in parameters[1:] if each.type.ndim > 1)
    for part in ancestors(sources, blockers=roles.model.basic_RVs):
        if part.owner and isinstance(getattr(part.owner.op, "core_op", part.owner.op), Cholesky):
            yield part.owner.inputs[0]


def _exponent(graph: Variable) -> Variable | None:
    """The matrix r in exp(r), or in the rational quadratic's (1 + r)^−α."""
    node = graph.owner
    if node is None or not (op := scalar_op(node.op)) or graph.type.ndim < 2:
        return None
    first: Variable = node.inputs[0]
    if any(first.type.broadcastable[-2:]):
        return None
    if isinstance(op, ps.Pow) and operands(first, ps.Add) and (literal(node.inputs[1]) or 0) <= 0:
        return first - 1
    return first if isinstance(op, ps.Exp) else None
