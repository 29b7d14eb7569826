"""The posterior's mode, with no Jacobian."""

from dataclasses import replace

from pm_mle.core.errors import ModelError
from pm_mle.estimation.estimate import Estimate, estimate
from pm_mle.estimation.target import make_target
from pm_mle.graph.problem import Problem


def posterior_mode(
    problem: Problem, near: Estimate | None = None, starts: int | None = None
) -> Estimate | None:
    """The MAP under the model's priors; None for a hierarchy, whose joint mode is degenerate.

    Of equal modes, such as mirror images, it is the one next to the estimate ``near``.
    """
    try:
        target = make_target(problem, "prior")
        if near is not None and target.regression is not None:
            # Every prior is flat.
            return near
        found = estimate(target, starts)
        if near is None or not near.optimum.regular:
            return found
        beside = estimate(replace(target, warm=near.point))
    except ModelError:
        return None
    solution = found.optimum.solution
    return (
        beside
        if beside.optimum.solution.value <= solution.value + 1e-6 * solution.local.unit
        else found
    )
