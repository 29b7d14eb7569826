"""A trust-region minimiser with bounds. It knows no statistics and no PyMC."""

from pm_mle.solver.corners import round_corners
from pm_mle.solver.curvature import ERROR_CONDITION, Curvature, Rebased, Spectrum, refined
from pm_mle.solver.differences import full_curvature, hessian_column, whitened_hessian
from pm_mle.solver.noise import is_far, is_slight
from pm_mle.solver.objective import Box, Objective, Quadratic, Solution, Status
from pm_mle.solver.trust_region import minimize

__all__ = [
    "ERROR_CONDITION",
    "Box",
    "Curvature",
    "Objective",
    "Quadratic",
    "Rebased",
    "Solution",
    "Spectrum",
    "Status",
    "full_curvature",
    "hessian_column",
    "is_far",
    "is_slight",
    "minimize",
    "refined",
    "round_corners",
    "whitened_hessian",
]
