"""The posterior's mode, with no Jacobian."""

from pm_mle.core.errors import ModelError
from pm_mle.estimation.estimate import Estimate, estimate
from pm_mle.estimation.target import make_target
from pm_mle.graph.problem import Problem


def posterior_mode(problem: Problem) -> Estimate | None:
    """The MAP under the model's priors; None for a hierarchy, whose joint mode is degenerate."""
    try:
        return estimate(make_target(problem, "prior"))
    except ModelError:
        return None
