"""Tells a ridge that the model has everywhere, as a + b has, from a flat place that a fit met.

The likelihood depends on the point only through some functions, such as the rows' losses.
If their Jacobian lacks full rank at points in general position, some parameters are redundant
(Catchpole and Morgan, 1997). A fit that is flat in just so many directions has nothing else wrong.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from pm_mle.core.arrays import Array, widened
from pm_mle.estimation.optimum import Optimum
from pm_mle.estimation.starts.points import Restarts
from pm_mle.estimation.target import WIDE, Target
from pm_mle.likelihoods.marginal import Affine, Marginal
from pm_mle.likelihoods.penalties import Penalised
from pm_mle.solver import Curvature

# A special point can only lower the rank, so the highest among so many is taken.
_POINTS = 4
# The most cells of a Jacobian. In a larger one, the diagnosis costs little beside the fit.
_MAX_CELLS = 5_000_000


def with_redundancy(target: Target, optimum: Optimum) -> Optimum:
    """The optimum, marked as explained if its flat directions are those of every point."""
    information, observations = optimum.information, target.problem.observations
    if optimum.trouble is not None or information is None or optimum.regular:
        return optimum
    if (
        isinstance(target.objective, Penalised)
        or target.problem.partitioning is not None
        or observations.has_black_box
        or target.width > WIDE
        or observations.count * len(information.bound) > _MAX_CELLS
    ):
        return optimum
    free, nullities = target.box.movable & ~information.bound, []
    for point in Restarts(target, np.random.default_rng(0)).around(_POINTS):
        if (rows := _slopes(target, point)) is None or not np.isfinite(rows).all():
            continue
        # A coordinate with no slope at all may yet act by steps, or through a series' precision.
        moving = free & (rows.any(axis=0) | ~target.curved)
        # One huge row would hide what all the others show.
        rows = rows / np.abs(rows[:, moving]).max(axis=1, keepdims=True, initial=1e-300)
        spectrum = Curvature(root=np.linalg.qr(rows * moving, mode="r")).spectrum(moving)
        nullities.append((~spectrum.positive).sum())
    explained = len(nullities) > 1 and min(nullities) == information.flat.shape[1]
    return replace(optimum, explained=bool(explained))


def _slopes(target: Target, point: Array) -> Array | None:
    """The Jacobian of each row's loss, or of the predictors and loadings of a hierarchy."""
    objective, size = target.objective, len(point)
    if isinstance(objective, Marginal) and isinstance(rows := objective.conditional, Affine):
        functions = [f for f in (rows.loadings, *rows.pooled.predictors) if len(f.columns)]
        return np.vstack(
            [widened(np.asarray(f.jacobian(point)), f.columns, size) for f in functions]
        )
    scored: Any = objective
    return (
        scored.scores(point, np.eye(size))
        if getattr(scored, "has_scores", hasattr(scored, "scores"))
        else None
    )
