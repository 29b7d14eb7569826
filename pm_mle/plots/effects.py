"""Random effects on a scale on which their normality can be judged."""

import numpy as np

from pm_mle.core.arrays import Array
from pm_mle.display.equations import is_builders
from pm_mle.estimation.estimate import Estimate
from pm_mle.inference.latent import marginal_of
from pm_mle.model.latent.processes import is_process

# The share of an effect's variance below which the data say nothing of it.
_UNINFORMED = 1e-6


def effect_scores(estimate: Estimate) -> dict[str, Array]:
    """For each kind of effect, its modes over their standard deviations under the model.

    A mode is shrunk, and more so in a small group: its variance is that of the effect less the
    conditional one (Lange and Ryan, 1989). Effects that the data say nothing of are left out,
    and so are series and fields, whose values are not independent.
    """
    problem, marginal = estimate.problem, marginal_of(estimate)
    integral = None if marginal is None else marginal.integral(estimate.point)
    if marginal is None or problem.hierarchy is None or integral is None:
        return {}
    slots, model, recipe = marginal.conditional.slots, problem.roles.model, problem.roles.recipe
    own = np.arange(slots.size)
    variances = 1 - integral.factor.inverse()[slots.plan.pattern.places(own, own)]
    scores = integral.effects / np.sqrt(np.where(variances > _UNINFORMED, variances, np.nan))
    found, ordered = {}, getattr(problem.row_model.family, "ordered", True)
    parts = problem.hierarchy.standardised.effects.split(scores)
    for rv, values in zip(problem.roles.latent, parts, strict=True):
        if is_process(rv):
            continue
        dims = list(model.named_vars_to_dims.get(rv.name) or [None] * values.ndim)
        by_formula = is_builders(problem, rv)
        name = dims[0].rstrip("_") if by_formula else rv.name
        if by_formula and len(recipe.levels if recipe else ()) > 2 and not ordered:
            # Each level has its own effects for the same groups.
            name = rv.name.rstrip("_").removesuffix("_z")
        if values.ndim != 2:
            found[name] = values.ravel()
            continue
        across = 1 if by_formula else int(values.shape[1] <= values.shape[0])
        labels = model.coords.get(dims[across]) or range(values.shape[across])
        for place, label in enumerate(labels):
            found[f"{name}: {label}"] = values.take(place, across)
    return {name: values[np.isfinite(values)] for name, values in found.items()}
