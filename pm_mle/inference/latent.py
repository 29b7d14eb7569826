"""What a fit says of its latent variables: their modes, and the spread of functions of them."""

import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.sparse.linalg import splu

from pm_mle.autodiff.expressions import substitute
from pm_mle.autodiff.functions import Function
from pm_mle.core.arrays import Array
from pm_mle.core.errors import ModelError
from pm_mle.estimation.estimate import Estimate
from pm_mle.estimation.target import make_target
from pm_mle.likelihoods.marginal import Marginal
from pm_mle.likelihoods.marginal.factors import columns_of_inverse
from pm_mle.likelihoods.marginal.integral import Laplace
from pm_mle.model.binding import row_counts
from pm_mle.model.latent.new_groups import Unseen
from pm_mle.model.latent.sparsity import read_slots
from pm_mle.model.parameters.initial import label_variable
from pm_mle.model.roles import parents

# In standard errors.
_STEP = 1e-3


def marginal_of(estimate: Estimate) -> Marginal | None:
    likelihood = estimate.problem.observations.likelihood
    return likelihood if isinstance(likelihood, Marginal) else None


def _integral(estimate: Estimate) -> Laplace:
    marginal = marginal_of(estimate)
    assert marginal is not None
    if (found := marginal.integral(estimate.point)) is None:
        raise ModelError("The latent variables have no mode at this fit. See its findings.")
    return found


def with_modes(estimate: Estimate) -> Array:
    """The point, followed by the effects' modes if there are any."""
    if estimate.problem.hierarchy is None:
        return estimate.unbiased_point
    return np.concatenate([estimate.point, _integral(estimate).effects])


def given_modes(estimate: Estimate) -> Estimate:
    """The fit with its latent variables held at their modes, so that its rows are independent."""
    if estimate.problem.hierarchy is None:
        return estimate
    return replace(
        estimate, target=make_target(estimate.problem.given(_integral(estimate).effects))
    )


def pooled(estimate: Estimate) -> Estimate:
    """The fit with its latent variables at zero, and their scales held."""
    if (hierarchy := estimate.problem.hierarchy) is None:
        return estimate
    target = make_target(estimate.problem.given(hierarchy.standardised.effects.example))
    box = target.box.pin(hierarchy.spreading, estimate.point)
    return replace(estimate, target=replace(target, box=box))


def component_count(estimate: Estimate) -> int:
    """How many random effects a row can have, leaving out those whose scale is held at zero."""
    marginal, hierarchy = marginal_of(estimate), estimate.problem.hierarchy
    if marginal is None or hierarchy is None:
        return 0
    standardised = hierarchy.standardised
    with np.errstate(all="ignore"):
        local = marginal.conditional.at(standardised.generic_point)(standardised.effects.example)
        return int((local.slopes != 0).any(axis=1).sum())


def _conditional_variances(
    estimate: Estimate, function: Function, both: Array, new: Array
) -> Array:
    """The variance that the effects give each output, if the parameters are known."""
    marginal, factor, count = marginal_of(estimate), _integral(estimate).factor, len(estimate.point)
    assert marginal is not None
    slots = read_slots(function, len(estimate.problem.coordinates.inputs.variables))
    slopes = function.jacobian(both, np.pad(slots.masks, ((0, 0), (count, 0))).T).T
    pattern, inverse = marginal.conditional.slots.plan.pattern, np.append(factor.inverse(), np.nan)
    seen, variances = slots.gather(~new) > 0, np.square(slopes * slots.gather(new)).sum(axis=0)
    for k, j in slots.pairs:
        here = seen[k] & seen[j]
        rows, columns = slots.index[k, here], slots.index[j, here]
        entries = inverse[pattern.places(rows, columns)]
        # Groups that never met in the data.
        apart = np.isnan(entries)
        entries[apart] = columns_of_inverse(factor.solve, slots.size, rows[apart], columns[apart])
        variances[here] += (1 + (k != j)) * slopes[k, here] * slopes[j, here] * entries
    return np.asarray(variances.clip(0))


def by_novelty(count: int, size: int, unseen: list[Unseen]) -> Iterator[tuple[Array, Array]]:
    """Sets of rows, each with the effects that for it are new and not the fitted ones."""
    kinds = np.zeros(count, dtype=int)
    for place, each in enumerate(unseen):
        kinds += np.repeat(each.rows.ravel(), count // each.rows.size) << place
    for kind in np.unique(kinds):
        new = np.zeros(size, dtype=bool)
        for place, each in enumerate(unseen):
            new |= each.effects & bool(kind >> place & 1)
        yield kinds == kind, new


def at_modes(estimate: Estimate, function: Function, unseen: list[Unseen]) -> Array:
    """A function of the point and the effects, with those of new groups at zero."""
    modes = _integral(estimate).effects
    values = np.empty(sum(math.prod(shape) for shape in function.shapes))
    for here, new in by_novelty(len(values), len(modes), unseen):
        values[here] = function(np.r_[estimate.point, modes * ~new])[here]
    return values


def predicted(estimate: Estimate, function: Function, unseen: list[Unseen]) -> tuple[Array, Array]:
    """A function of the point and the effects, and its errors (Kass and Steffey, 1989).

    Those allow for the effects given the parameters, and for the parameters, which move the modes.
    """
    modes, information = _integral(estimate).effects, estimate.information
    marginal = marginal_of(estimate)
    assert marginal is not None
    spread = np.zeros((len(estimate.point), 0)) if estimate.spread is None else estimate.spread
    flat = spread[:, :0] if information is None else information.flat / information.scale[:, None]
    directions = np.hstack([spread, flat])
    moves = np.zeros((len(modes), directions.shape[1]))
    for move, step in zip(moves.T, _STEP * directions.T, strict=True):
        # Along a runaway, such as that of a t's ν, a step back may leave the support.
        up, down = (marginal.integral(estimate.point + each) for each in (step, -step))
        ends = [modes if found is None else found.effects for found in (up, down)]
        move[:] = (ends[0] - ends[1]) / _STEP / (2 if up and down else 1)
    values, errors = np.empty((2, sum(math.prod(shape) for shape in function.shapes)))
    for here, new in by_novelty(len(values), len(modes), unseen):
        both = np.r_[estimate.point, modes * ~new]
        changes = function.jacobian(both, np.vstack([directions, moves * ~new[:, None]]))
        own, idle = (np.square(c).sum(axis=1) for c in np.hsplit(changes, [spread.shape[1]]))
        own += _conditional_variances(estimate, function, both, new)
        values[here] = np.where(idle > 1e-8 * own, np.nan, function(both))[here]
        errors[here] = np.sqrt(own)[here]
    return values, np.where(np.isnan(values) | (information is None), np.nan, errors)


def _deviations(marginal: Marginal, found: Laplace, normals: Array) -> Array:
    """Standard normal columns, turned into ones whose covariance is H⁻¹, that of the effects."""
    slots = marginal.conditional.slots
    ends, size = slots.index[np.transpose(slots.pairs)].reshape(2, -1), slots.size
    halves = np.array([0.5 if k == j else 1 for k, j in slots.pairs])[:, None]
    half = sparse.csc_array(((halves * found.local.curvatures).ravel(), ends), (size + 1,) * 2)
    matrix = (half + half.T + sparse.eye_array(size + 1))[:size, :size].tocsc()
    # With no pivoting this is LDLᵀ, in some order. So L√D turns the columns into ones whose
    # covariance is H, and those have H⁻¹ for theirs once they are solved.
    parts = splu(matrix, "MMD_AT_PLUS_A", diag_pivot_thresh=0, options={"SymmetricMode": True})
    noise = parts.L @ (np.sqrt(parts.U.diagonal())[:, None] * normals)
    return np.asarray(parts.solve(noise[parts.perm_r]))


def at_drawn_effects(
    estimate: Estimate,
    function: Callable[[Array], Array],
    points: Array,
    scores: Array,
    unseen: list[Unseen],
) -> Iterator[Array]:
    """A function of the point and the effects, whose last axis is the rows', at draws of those.

    A fitted group's effects are drawn from their normal approximation given the data and the
    point. A new group's are the normal ``scores``, which go by point, draw and colour.
    """
    marginal, rng = marginal_of(estimate), np.random.default_rng(0)
    assert marginal is not None
    laplace, slots = marginal.with_points(1), marginal.conditional.slots
    for point, own in zip(points, scores, strict=True):
        if (found := laplace.integral(point)) is None:
            continue
        half = _deviations(marginal, found, rng.standard_normal((slots.size, len(own) // 2))).T
        for seen, fresh in zip(found.effects + np.vstack([half, -half]), own, strict=True):
            values = np.array(function(np.r_[point, seen]))
            for here, new in by_novelty(values.shape[-1], slots.size, unseen):
                if new.any():
                    effects = np.where(new, fresh[slots.colours], seen)
                    values[..., here] = function(np.r_[point, effects])[..., here]
            yield values


def no_latent() -> pd.DataFrame:
    return pd.DataFrame(columns=["estimate", "std_error"], dtype=float)


def latent_table(estimate: Estimate) -> pd.DataFrame:
    """The conditional mode and SD of each latent value, and of the Deterministics made of them."""
    columns, problem = no_latent().columns, estimate.problem
    if problem.hierarchy is None:
        return no_latent()
    roles, joint, both = problem.roles, problem.joint.coordinates, with_modes(estimate)
    # A formula's effects are of interest on their own scale, and not standardised.
    declared = [rv for rv in roles.latent if not (roles.recipe and rv.name in roles.recipe.latent)]
    derived = [
        variable
        for variable in roles.model.deterministics
        if not (used := set(parents(roles.model, [variable]))).isdisjoint(roles.latent)
        and used <= joint.naturals.keys()
    ]
    counts, tables = row_counts(roles, problem.data), []
    counts -= {length for rv in roles.latent for length in problem.starts[rv].shape}
    for variable in (*declared, *derived):
        graphs = substitute([variable], joint.naturals | roles.observations)
        function = Function(joint.inputs, graphs, joint.data)
        if counts.isdisjoint(shape := function.shapes[0]):
            table = pd.DataFrame(
                np.nan, label_variable(roles.model, variable.name, shape).labels, columns
            )
            table["estimate"] = function(both)
            # A sum over thousands of groups has too many pairs of them.
            with suppress(ModelError), np.errstate(all="ignore"):
                known = np.zeros(len(both) - len(estimate.point), dtype=bool)
                table["std_error"] = np.sqrt(
                    _conditional_variances(estimate, function, both, known)
                )
            tables.append(table)
    table = pd.concat(tables)
    return table if estimate.information is not None else table.assign(std_error=np.nan)
