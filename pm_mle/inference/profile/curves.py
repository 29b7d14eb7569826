"""`Profile`: the curves and intervals of a profile likelihood."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from pm_mle.core.arrays import Array
from pm_mle.core.progress import Stage
from pm_mle.core.text import printable, untypeset
from pm_mle.estimation.estimate import Estimate
from pm_mle.inference.profile.profiler import Profiler, threshold


@dataclass(frozen=True, repr=False, eq=False)
class Profile:
    """The profile likelihood of some parameters.

    Attributes
    ----------
    intervals
        ``conf_low`` and ``conf_high``, with ``status_low`` and ``status_high``: ``"solved"``,
        ``"bound"``, ``"infinite"``, ``"failed"``, ``"better_optimum"`` or ``"no_estimate"``.
    curves
        A row for each point of each curve: ``parameter``, ``value``, ``loglik`` and ``deviance``,
        which is twice the drop from the maximum. A penalised fit's include the penalty's change.
    cutoff
        The deviance at the ends of the intervals.
    better
        None, or values by variable at a higher maximum that turned up, for ``initvals``.
    """

    intervals: pd.DataFrame
    curves: pd.DataFrame
    cutoff: float
    better: dict[str, Array] | None
    _estimate: Estimate = field(compare=False)

    def confint(self, *, ci_prob: float = 0.95) -> pd.DataFrame:
        """Solve for the intervals at any level.

        Parameters
        ----------
        ci_prob
            The level.

        Returns
        -------
        pandas.DataFrame
            With the columns ``conf_low`` and ``conf_high``.
        """
        chosen = self._estimate.problem.parameters.select(self.intervals.index)
        return Profiler(self._estimate).intervals(list(chosen), ci_prob)[0][
            ["conf_low", "conf_high"]
        ]

    def __repr__(self) -> str:
        title = f"Profile likelihood, with ends at a deviance of {self.cutoff:.4g}"
        return f"{title}\n\n{self.intervals.rename(printable)}"

    def _repr_html_(self) -> str:
        return untypeset(self.intervals.to_html(border=0))


def profile(estimate: Estimate, chosen: Array, ci_prob: float) -> Profile:
    profiler = Profiler(estimate)
    intervals, better = profiler.intervals(list(chosen), ci_prob)
    with np.errstate(all="ignore"), Stage("profile curves") as stage:
        points = [
            (profiler.labels[i], value, drop)
            for i in stage.each(chosen)
            for value, drop in profiler.curve(i, ci_prob)
        ]
    curves = pd.DataFrame(
        [(label, value, estimate.loglik - drop, 2 * drop) for label, value, drop in points],
        columns=["parameter", "value", "loglik", "deviance"],
    )
    problem = estimate.problem
    values = better and problem.parameters.unflatten(problem.coordinates.natural(better.point))
    return Profile(intervals, curves, 2 * threshold(estimate, ci_prob), values or None, estimate)
