"""Which levels of a response get panels of their own."""

import numpy as np

from pm_mle.model.prediction import Expressions
from pm_mle.model.problem import Problem
from pm_mle.plots.rows import RowWeights

_MAX_LEVELS = 12


def shown_levels(problem: Problem) -> tuple[dict[int, str], str]:
    """The commonest levels' titles by code, and a note if there are others."""
    levels = Expressions(problem, with_effects=True).levels or []
    (codes,) = problem.observations.responses.values()
    totals = np.bincount(codes.ravel().astype(int), RowWeights.of(problem).counts, len(levels))
    shown = np.sort(np.argsort(-totals, kind="stable")[:_MAX_LEVELS]).tolist()
    note = f"These are the {len(shown)} commonest of {len(levels):,} levels."
    titles = {code: f"{response_name(problem)} = {levels[code]}" for code in shown}
    return titles, note * (len(shown) < len(levels))


def response_name(problem: Problem) -> str:
    roles = problem.roles
    return str(roles.observed[0].name).removesuffix("_observed" * bool(roles.imputed))
