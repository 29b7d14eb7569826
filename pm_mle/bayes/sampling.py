"""Draws from the posterior."""

import logging
import time
from contextlib import suppress
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr

from pm_mle.bayes.draws import divergences
from pm_mle.bayes.metropolis import metropolis
from pm_mle.bayes.mode import has_other_modes, searched_mode
from pm_mle.bayes.nuts import compiled_nuts, gains_by_whitening, whitened_nuts
from pm_mle.bayes.propriety import refuse_improper
from pm_mle.bayes.tree import add_log_likelihood, as_tree, values_per_draw
from pm_mle.bayes.unbounded import Unbounded, Unsuitable, unbounded
from pm_mle.core.errors import ModelError, checked_seed, require_choice
from pm_mle.core.findings import Finding, Kind, warn
from pm_mle.core.limits import require_draws
from pm_mle.estimation.estimate import Estimate
from pm_mle.graph.copies import as_fitted
from pm_mle.graph.problem import Problem
from pm_mle.graph.reading import read_problem
from pm_mle.graph.roles import current_model
from pm_mle.graph.stand_in import ONLY_A_SAMPLE, is_stand_in
from pm_mle.result import Fit, estimate_of

_LOG = logging.getLogger("pm_mle")
_OTHER_MODES = (
    "The posterior has more than one mode. Every chain starts at the best, so the draws may miss "
    "the others although R-hat looks good. If the modes are relabellings or mirror images, "
    "constrain the parameters so that only one is left."
)


def sample(
    model: pm.Model | Fit | None = None,
    *,
    draws: int = 1000,
    chains: int = 4,
    method: str = "auto",
    random_seed: int | None = None,
    progressbar: bool = True,
) -> xr.DataTree:
    """Sample the posterior under the model's own priors.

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
        ``"auto"`` runs independence Metropolis chains from the mode's curvature, and keeps them if
        they pass their checks. Otherwise it runs nutpie's NUTS, as ``"nuts"`` always does.
    random_seed
        Makes the draws repeatable.
    progressbar
        Whether to show progress.

    Returns
    -------
    xarray.DataTree
        Draws from the exact posterior, as from ``pm.sample``. The posterior's attributes record the
        ``sampling_method``, the ``sampling_reason`` and the ``random_seed``.

    Raises
    ------
    Error
        If flat priors leave the posterior improper, naming the parameters that need a prior.
    """
    require_choice("method", method, ["auto", "nuts"])
    require_draws("chains", chains)
    require_draws("draws", draws, chains)
    started, seed = time.perf_counter(), checked_seed(random_seed)
    seed = int(np.random.default_rng().integers(2**31) if seed is None else seed)
    problem: Problem | None
    fitted = estimate_of(model) if isinstance(model, Fit) else None
    if isinstance(model, Fit):
        problem = estimate_of(model).problem
        problem.require_rows_in_memory("Sampling")
        sampled = as_fitted(problem)
    else:
        sampled = current_model(model).root
        if is_stand_in(sampled):
            raise ModelError(ONLY_A_SAMPLE)
        problem = _readable(sampled)
    if problem is not None:
        require_draws("draws", draws, chains * values_per_draw(problem))
    mode = None if problem is None else searched_mode(problem, fitted)
    if mode is not None:
        refuse_improper(mode)
        if has_other_modes(mode):
            warn(Finding(Kind.MULTIPLE_OPTIMA, tuple(mode.problem.parameters.labels), _OTHER_MODES))
    request, idata, reason = (draws, chains, seed, progressbar), None, "it was asked for"
    if method == "auto":
        try:
            idata = _by_metropolis(sampled, unbounded(mode), *request)
        except Unsuitable as obstacle:
            reason = str(obstacle)
    if idata is None:
        idata = _by_nuts(sampled, mode, *request)
        idata["posterior"].attrs |= {
            "sampling_method": "NUTS" + " and discrete steps" * bool(sampled.discrete_value_vars),
            "sampling_reason": f"NUTS was used because {reason}.",
        }
    idata["posterior"].attrs |= {
        "random_seed": seed if seed < 2**63 else str(seed),
        "sampling_time": time.perf_counter() - started,
    }
    if diverged := divergences(idata):
        _LOG.warning("NUTS diverged in %d draw(s), so the posterior may be wrong.", diverged)
    add_log_likelihood(idata, sampled)
    return idata


def _readable(model: pm.Model) -> Problem | None:
    """The model as a problem; None if it has no MLE to speak of, though it has a posterior."""
    try:
        return read_problem(model, potentials="likelihood")
    except ModelError:
        return None


def _by_metropolis(
    model: Any, target: Unbounded, draws: int, chains: int, seed: int, progressbar: bool
) -> xr.DataTree:
    rng = np.random.default_rng(seed)
    run = metropolis(target, draws, chains, rng, progressbar)
    values, latent = target.values(run.points), target.latent(run.points, rng)
    idata = as_tree(model, target.problem, values, run.log_densities, {}, latent)
    idata["posterior"].attrs |= {
        "sampling_method": "independence Metropolis",
        "sampling_reason": "The posterior is close to normal, and the chains passed their checks.",
        "pareto_k": run.pareto_k,
        "acceptance_rate": run.acceptance,
        "thinning": run.thinning,
    }
    return idata


def _by_nuts(
    model: Any, mode: Estimate | None, draws: int, chains: int, seed: int, progressbar: bool
) -> xr.DataTree:
    if gains_by_whitening(mode):
        with suppress(Unsuitable):
            target = unbounded(mode)
            points, stats = whitened_nuts(target, draws, chains, seed, progressbar)
            densities = target(points.reshape(chains * draws, -1))[1].reshape(chains, draws)
            return as_tree(model, target.problem, target.values(points), densities, stats)
    return compiled_nuts(model, mode, draws, chains, seed, progressbar)
