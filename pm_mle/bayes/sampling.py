"""Draws from the posterior."""

from typing import Any

import numpy as np
import pymc as pm
import xarray as xr

from pm_mle.bayes.mode import posterior_mode
from pm_mle.bayes.propriety import refuse_improper
from pm_mle.core.errors import ModelError, require_choice, require_count
from pm_mle.core.findings import Finding, Kind, warn
from pm_mle.estimation.estimate import Estimate
from pm_mle.estimation.target import make_target
from pm_mle.graph.copies import as_fitted
from pm_mle.graph.problem import Problem, read_problem
from pm_mle.graph.roles import current_model
from pm_mle.result import Fit, estimate_of

_STARTS = 12
# In the units of Target.iteration_cost, and of log density.
_MAX_SEARCHED_COST = 0.01
_CLOSE_MODE = 7.0


def sample(
    model: pm.Model | Fit | None = None,
    *,
    draws: int = 1000,
    chains: int = 4,
    method: str = "auto",
    random_seed: int | None = None,
    progressbar: bool = True,
) -> xr.DataTree:
    """Sample the posterior under the model's own priors, with NUTS started at the mode.

    Parameters
    ----------
    model
        A PyMC model, by default that of the enclosing ``with`` block; or a `Fit`, for its model,
        data and fixed values.
    draws
        The number of draws in each chain.
    chains
        The number of chains.
    method
        ``"auto"`` or ``"nuts"``; both run nutpie's NUTS through ``pm.sample``.
    random_seed
        Makes the draws repeatable.
    progressbar
        Whether to show progress.

    Returns
    -------
    xarray.DataTree
        As from ``pm.sample``.

    Raises
    ------
    Error
        If flat priors leave the posterior improper, naming the parameters that need a prior.
    """
    require_choice("method", method, ["auto", "nuts"])
    require_count("draws", draws)
    require_count("chains", chains)
    if isinstance(model, Fit):
        problem = estimate_of(model).problem
        return _nuts(as_fitted(problem), problem, draws, chains, random_seed, progressbar)
    model = current_model(model)
    return _nuts(model, _readable(model), draws, chains, random_seed, progressbar)


def _nuts(
    model: Any,
    problem: Problem | None,
    draws: int,
    chains: int,
    random_seed: int | None,
    progressbar: bool,
) -> xr.DataTree:
    mode = None if problem is None else posterior_mode(problem, starts=_search_size(problem))
    if mode is not None:
        refuse_improper(mode)
        _warn_of_other_modes(mode)
    options: dict[str, Any] = {}
    if not model.discrete_value_vars:
        # A diagonal mass matrix mixes badly on correlated coefficients, as of uncentred columns.
        options |= {"nuts_sampler": "nutpie", "nuts": {"adaptation": "low_rank"}}
        if starts := _starts(model, mode):
            # PyMC's jitter of ±1 ignores the parameters' units, and can land far from the mode.
            jittered = {rv for rv in model.free_RVs if rv.name not in starts}
            options |= {"initvals": starts, "compile_kwargs": {"jitter_rvs": jittered}}
    return pm.sample(  # type: ignore[no-any-return]
        draws,
        chains=chains,
        model=model,
        random_seed=random_seed,
        progressbar=progressbar,
        quiet=not progressbar,
        **options,
    )


def _readable(model: pm.Model) -> Problem | None:
    """The model as a problem; None if it has no MLE to speak of, though it has a posterior."""
    try:
        return read_problem(model, potentials="likelihood")
    except ModelError:
        return None


def _search_size(problem: Problem) -> int | None:
    """How many starts to look for other modes from, if they are possible and that is cheap."""
    regression, target = problem.observations.regression, make_target(problem)
    linear = regression is not None and problem.observations.functions[0].is_affine
    return None if linear or target.iteration_cost > _MAX_SEARCHED_COST else _STARTS


def _warn_of_other_modes(mode: Estimate) -> None:
    optimum, value = mode.optimum, mode.optimum.solution.value
    close = any(
        r.regular and mode.target.gap(r.solution.value, value) < _CLOSE_MODE for r in optimum.rivals
    )
    if close or optimum.mirrored:
        message = (
            "The posterior has more than one mode. Every chain starts at the best, so the draws "
            "may miss the others although R-hat looks good. If the modes are relabellings or "
            "mirror images, constrain the parameters so that only one is left."
        )
        warn(Finding(Kind.MULTIPLE_OPTIMA, tuple(mode.problem.parameters.labels), message))


def _starts(model: pm.Model, mode: Estimate | None) -> dict[str, Any]:
    """A point by variable, within a standard deviation of the mode and off any bound.

    nutpie scales its first steps by the gradient, and refuses the mode itself, which has none.
    """
    if mode is None or mode.optimum.trouble is not None or mode.spread is None:
        return {}
    coordinates, likelihood = mode.problem.coordinates, mode.problem.observations.likelihood
    box = coordinates.box
    centre = np.where(box.inside(mode.point), mode.point, (9 * mode.point + coordinates.start) / 10)
    shift = mode.spread @ np.random.default_rng(0).uniform(0.3, 1, mode.spread.shape[1])
    for share in (1, -1, 0.1, -0.1, 0.01, -0.01):
        point = centre + share * shift
        if box.inside(point).all() and np.isfinite(likelihood.value(point)):
            values = mode.problem.parameters.unflatten(coordinates.natural(point))
            return {rv.name: values[rv.name] for rv in model.free_RVs if rv.name in values}
    return {}
