"""A trust-region minimiser with bounds. It knows no statistics and no PyMC."""

from pm_mle.solver.batch import (
    Batch,
    Differenced,
    Expansions,
    Solutions,
    is_above,
    left_out,
    minimize_many,
    newton_steps,
    polish_many,
    whitenings,
)
from pm_mle.solver.bordered import Blocks, Bordered
from pm_mle.solver.corners import round_corners
from pm_mle.solver.curvature import ERROR_CONDITION, Curvature, Rebased, Spectrum, refined
from pm_mle.solver.differences import full_curvature, hessian_column, whitened_hessian
from pm_mle.solver.noise import is_far, is_slight
from pm_mle.solver.objective import Box, Objective, Quadratic, Solution, Status, values_at
from pm_mle.solver.trust_region import minimize

__all__ = [
    "ERROR_CONDITION",
    "Batch",
    "Blocks",
    "Bordered",
    "Box",
    "Curvature",
    "Differenced",
    "Expansions",
    "Objective",
    "Quadratic",
    "Rebased",
    "Solution",
    "Solutions",
    "Spectrum",
    "Status",
    "full_curvature",
    "hessian_column",
    "is_above",
    "is_far",
    "is_slight",
    "left_out",
    "minimize",
    "minimize_many",
    "newton_steps",
    "polish_many",
    "refined",
    "round_corners",
    "values_at",
    "whitened_hessian",
    "whitenings",
]
