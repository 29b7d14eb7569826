"""Draws from the posterior."""

import logging
import time
from collections.abc import Callable
from contextlib import nullcontext, suppress
from typing import NamedTuple

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr
from numpy.typing import ArrayLike

from pm_mle.bayes.coverage import SEVERAL_MODES, missed_mass, record
from pm_mle.bayes.metropolis import FAR_FROM_NORMAL, Chains, from_mixture, from_peak
from pm_mle.bayes.mode import searched_modes
from pm_mle.bayes.nuts import compiled_nuts, gains_by_whitening, whitened_nuts
from pm_mle.bayes.propriety import refuse_improper, refuse_unnormalised
from pm_mle.bayes.regions import Regions
from pm_mle.bayes.tree import add_log_likelihood, as_tree, data_groups, values_per_draw
from pm_mle.bayes.unbounded import LATENT, Unsuitable
from pm_mle.builders.bambi import from_bambi
from pm_mle.core.arrays import THREADED_CELLS, single_threaded_blas
from pm_mle.core.errors import ArgumentError, ModelError, checked_seed, require_choice
from pm_mle.core.findings import Finding, Kind, warn
from pm_mle.core.limits import require_draws
from pm_mle.core.progress import Stage
from pm_mle.inference.posterior.draws import divergences, labelled_draws
from pm_mle.inference.posterior.trust import MISSED, distrust, statistics
from pm_mle.inference.posterior.weights import frequencies, record_weights
from pm_mle.model.copies import as_fitted, with_weights
from pm_mle.model.problem import Problem
from pm_mle.model.reading import read_problem
from pm_mle.model.roles import current_model
from pm_mle.model.subsample_model import ONLY_A_SAMPLE, holds_subsample
from pm_mle.model.weights import FREQUENCY, Weighting, Weights
from pm_mle.result import Fit, estimate_of

_LOG = logging.getLogger("pm_mle")
_SEVERAL_MODES = (
    "The posterior has more than one mode, so a mean or an interval may describe none of them. If "
    "they are mirror images or relabellings, make a parameter positive or ordered to leave one."
)
# With more parameters, much of a curved posterior lies off the profiles that a mixture follows.
_FEW_PARAMETERS = 5
# From the first ESS, a run of NUTS that is up to so many times as long should reach about the
# second. That costs less than the integrals of chains that carry the effects, if memory holds it.
_HOPEFUL_ESS, _AMPLE_ESS, _MAX_LONGER, _MAX_BYTES = 30, 600, 6, 1e9


class _Request(NamedTuple):
    draws: int
    chains: int
    seed: int
    progressbar: bool
    weights: Weights | None = None


def sample(
    model: pm.Model | Fit | None = None,
    *,
    freq_weights: str | ArrayLike | None = None,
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
        A PyMC or Bambi model, by default that of the enclosing ``with`` block; or a `Fit`, for its
        model, data, frequency weights and fixed values.
    freq_weights
        As in `fit`: the posterior is that of the table with its rows repeated.
    draws
        The number of draws in each chain.
    chains
        The number of chains.
    method
        ``"auto"`` runs independence Metropolis chains, with proposals from every mode and plateau
        that a search finds, and keeps them if they pass their checks. Otherwise it runs nutpie's
        NUTS, as ``"nuts"`` always does.
    random_seed
        Makes the draws repeatable.
    progressbar
        Whether to show progress.

    Returns
    -------
    xarray.DataTree
        Draws from the exact posterior, as from ``pm.sample``. The posterior's attributes record the
        ``sampling_method``, the ``sampling_reason`` and the ``random_seed``. ``missed_mass`` is
        empty, or says which region the draws miss and what to do; that is also warned of.

    Raises
    ------
    Error
        If flat priors leave the posterior improper, naming the parameters that need a prior.
        Also for a fit with sampling weights, which has no posterior.
    """
    require_choice("method", method, ["auto", "nuts"])
    require_draws("chains", chains)
    require_draws("draws", draws, chains)
    seed = checked_seed(random_seed)
    seed = int(np.random.default_rng().integers(2**31) if seed is None else seed)
    with Stage("sampling the posterior", show=progressbar):
        return _sample(model, freq_weights, method, _Request(draws, chains, seed, progressbar))


def _sample(
    model: pm.Model | Fit | None,
    freq_weights: str | ArrayLike | None,
    method: str,
    request: _Request,
) -> xr.DataTree:
    started, (draws, chains, seed) = time.perf_counter(), request[:3]
    fitted = estimate_of(model) if isinstance(model, Fit) else None
    sampled, problem = _posed(model, Weighting.of(freq_weights, None))
    weights = None if problem is None else frequencies(problem)
    if problem is not None:
        require_draws("draws", draws, chains * values_per_draw(problem))
    regions = None
    # A search makes many small products, and BLAS's threads would only spin between them.
    small = problem is not None and (problem.hierarchy or _cells(problem) < THREADED_CELLS)
    with single_threaded_blas() if small else nullcontext():
        if problem is not None and (modes := searched_modes(problem, fitted)) is not None:
            refuse_improper(modes.best)
            regions = Regions(modes)
    request = request._replace(weights=weights)
    if method == "auto":
        idata = _by_best_method(sampled, regions, request)
    else:
        idata = _by_nuts(sampled, regions, request, "it was asked for", remedied=True)
    idata["posterior"].attrs |= {
        "random_seed": seed if seed < 2**63 else str(seed),
        "sampling_time": time.perf_counter() - started,
    }
    if diverged := divergences(idata):
        _LOG.warning("NUTS diverged in %d draw(s), so the posterior may be wrong.", diverged)
    if problem is not None:
        _warn_of_regions(idata, tuple(problem.parameters.labels))
    record_weights(idata, weights)
    add_log_likelihood(idata, sampled, weights)
    return idata


def _cells(problem: Problem) -> float:
    return problem.observations.count * len(problem.coordinates.start)


def _posed(
    source: pm.Model | Fit | None, weighting: Weighting | None
) -> tuple[pm.Model, Problem | None]:
    """The model to sample, and its problem; None if it has a posterior but no MLE to speak of."""
    if isinstance(source, Fit):
        if weighting is not None:
            raise ArgumentError(
                f"A fit is sampled with its own weights. Give {FREQUENCY} to mle.fit, or sample "
                "the model."
            )
        problem = estimate_of(source).problem
        problem.require_rows_in_memory("Sampling")
        return as_fitted(problem), problem
    model = current_model(from_bambi(source)).root
    if holds_subsample(model):
        raise ModelError(ONLY_A_SAMPLE)
    try:
        return model, read_problem(model, potentials="likelihood", weighting=weighting)
    except ModelError as error:
        if weighting is None:
            return model, None
        hint = ' If the Potentials are priors, sample a fit that was given potentials="prior".'
        raise ModelError(
            f"This model cannot be sampled with weights. {error}{hint * bool(model.potentials)}"
        ) from error


def _warn_of_regions(idata: xr.DataTree, labels: tuple[str, ...]) -> None:
    attrs, findings = idata["posterior"].attrs, []
    if attrs[SEVERAL_MODES]:
        findings.append(Finding(Kind.MULTIPLE_OPTIMA, labels, _SEVERAL_MODES))
    if attrs[MISSED]:
        message = f"The sampler cannot be trusted: {attrs[MISSED]}."
        findings.append(Finding(Kind.NOT_CONVERGED, labels, message))
    warn(*findings)


def _by_best_method(model: pm.Model, regions: Regions | None, request: _Request) -> xr.DataTree:
    """Try the cheapest sampler that may do, and then the others."""
    if regions is None or regions.target.obstacle:
        return _by_nuts(model, regions, request, regions.target.obstacle if regions else LATENT)
    if not regions.peaks:
        return _by_nuts(model, regions, request, "the posterior's mode is not regular")
    if not regions.target.exact:
        return _by_nuts_first(model, regions, request)
    reason = "the posterior has more than one mode, or a plateau"
    if not regions.scattered:
        try:
            return _by_metropolis(model, regions, request, from_peak, "is close to normal")
        except Unsuitable as obstacle:
            reason = str(obstacle)
    shape = "is not normal, so the proposals came from a mixture over its regions"
    if regions.scattered:
        shape = "has more than one mode, or a plateau, so the proposals came from all of them"
    curved = reason == FAR_FROM_NORMAL and len(regions.main.point) > _FEW_PARAMETERS
    # But NUTS would have to move every effect of a hierarchy too, which it does far more slowly.
    curved &= regions.target.problem.hierarchy is None
    early = regions.scattered or (regions.profiles and not curved)
    if early:
        with suppress(Unsuitable):
            return _by_metropolis(model, regions, request, from_mixture, shape)
    idata = _by_nuts(model, regions, request, reason)
    if not early and (idata["posterior"].attrs[MISSED] or divergences(idata)):
        with suppress(Unsuitable):
            return _by_metropolis(model, regions, request, from_mixture, shape)
    return idata


def _by_nuts_first(model: pm.Model, regions: Regions, request: _Request) -> xr.DataTree:
    """For effects with no exact integral, where NUTS is the faster if it mixes.

    It does not where the rows pin the effects down, since a scale can then move only together with
    all its effects. Chains that have the effects follow the parameters are free of that.
    """
    idata = _by_nuts(model, regions, request, LATENT)
    summary = _summary(regions, idata)
    if any(distrust(summary, idata)) and (thinning := _ample_thinning(summary, idata)):
        idata = _by_nuts(model, regions, request, LATENT, thinning=thinning)
        summary = _summary(regions, idata)
    if any(distrust(summary, idata)):
        with suppress(Unsuitable):
            shape = "was hard for NUTS, so the effects were made to follow the parameters"
            return _by_metropolis(model, regions, request, from_mixture, shape)
    return idata


def _summary(regions: Regions, idata: xr.DataTree) -> pd.DataFrame:
    draws = labelled_draws(regions.target.problem, idata)
    return statistics(draws[..., np.ptp(draws, axis=(0, 1)) > 0], 0.95)


def _ample_thinning(summary: pd.DataFrame, idata: xr.DataTree) -> int | None:
    """The thinning at which NUTS should pass its checks, if it only mixed a little too slowly."""
    posterior, least = idata["posterior"], summary[["ess_bulk", "ess_tail"]].to_numpy().min()
    if divergences(idata) or posterior.attrs[MISSED] or not least >= _HOPEFUL_ESS:
        return None
    longer = int(np.clip(np.ceil(_AMPLE_ESS / least), 2, _MAX_LONGER))
    thinning: int = longer * posterior.attrs.get("thinning", 1)
    enough = posterior.sizes["chain"] * posterior.sizes["draw"] >= 2 * _AMPLE_ESS
    return thinning if enough and thinning * posterior.nbytes <= _MAX_BYTES else None


def _by_metropolis(
    model: pm.Model,
    regions: Regions,
    request: _Request,
    sampler: Callable[[Regions, int, int, np.random.Generator, bool], Chains],
    shape: str,
) -> xr.DataTree:
    target, rng = regions.target, np.random.default_rng(request.seed)
    run = sampler(regions, request.draws, request.chains, rng, request.progressbar)
    values, latent = target.values(run.points), target.latent(run.points, run.effects, rng)
    idata = as_tree(model, target.problem, values, run.log_densities, {}, latent)
    idata["posterior"].attrs |= {
        "sampling_method": "independence Metropolis",
        "sampling_reason": f"The posterior {shape}, and the chains passed their checks.",
        "pareto_k": run.pareto_k,
        "acceptance_rate": run.acceptance,
        "thinning": run.thinning,
    }
    record(idata, model, regions, "")
    return idata


def _by_nuts(
    model: pm.Model,
    regions: Regions | None,
    request: _Request,
    reason: str,
    *,
    remedied: bool = False,
    thinning: int | None = None,
) -> xr.DataTree:
    """``remedied`` says that the default method is still there to be tried."""
    settings, weights = request[:4], request.weights
    if regions is not None and gains_by_whitening(regions):
        target = regions.target
        points, stats = whitened_nuts(target, regions.main, *settings)
        densities = target(points.reshape(-1, points.shape[-1]))[1].reshape(points.shape[:2])
        idata = as_tree(model, target.problem, target.values(points), densities, stats)
    else:
        refuse_unnormalised(model)
        compiled = model if weights is None else with_weights(model, weights)
        mode = regions.target.mode if regions else None
        idata = compiled_nuts(compiled, mode, *settings, thinning=thinning)
        if weights is not None:
            # The copy observes nothing.
            for name, group in data_groups(model).items():
                idata[name] = group
    idata["posterior"].attrs |= {
        "sampling_method": "NUTS" + " and discrete steps" * bool(model.discrete_value_vars),
        "sampling_reason": f"NUTS was used because {reason}.",
    }
    missed = ""
    if regions is not None:
        draws = labelled_draws(regions.target.problem, idata)
        missed = missed_mass(regions, draws, remedied=remedied)
    record(idata, model, regions, missed)
    return idata
