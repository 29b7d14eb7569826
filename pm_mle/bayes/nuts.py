"""NUTS through nutpie: compiled, or on a large regression in whitened coordinates."""

import sys
from typing import Any

import numpy as np
import nutpie
import pymc as pm
import xarray as xr
from nutpie.compiled_pyfunc import from_pyfunc

from pm_mle.autodiff.program import without_compiler
from pm_mle.bayes.regions import Regions
from pm_mle.bayes.unbounded import Peak, Unbounded
from pm_mle.core.arrays import Array, cores, single_threaded_blas
from pm_mle.core.progress import Stage, paused
from pm_mle.estimation.estimate import Estimate
from pm_mle.inference.posterior.draws import divergences
from pm_mle.model.parameters.flat_prior import flat_elements

# With fewer cells in the design, Python's share of a gradient costs more than compiling does.
_LARGE = 200_000
# Only the step size and slight differences of scale are left to learn.
_WARM_UP = 150
_STATS = ("depth", "diverging", "energy", "maxdepth_reached", "n_steps", "step_size")
# What Metropolis turns down is curved, or a funnel, and diverges with steps of the usual length.
# Each higher rate of acceptance shortens them, and is tried if the one before still diverged.
_PYMC_TARGET_ACCEPT, _TARGET_ACCEPTS = 0.8, (0.95, 0.99, 0.999)
# If a larger share of the draws diverges, the cause is an edge or a cliff that no step resolves.
_CURABLE = 0.02
# Up to this size, a mass matrix of low rank is quick to learn. A wider one is learnt only at every
# so many steps, and only if some direction has under this share of the width that the axes have.
_NARROW, _SELDOM, _CORRELATED = 64, 100, 0.1
# A tiny model spends nine tenths of its time on setting up. More steps for each draw then cost
# little, and make up for the slow mixing of a curved posterior.
_THINNING, _TINY, _WORK_PER_VALUE = 4, 500, 10


def gains_by_whitening(regions: Regions) -> bool:
    """Whether it is a large linear regression, whose curvature is nearly the same everywhere.

    A black box takes this way too, since a compiled model would have no gradient.
    """
    target = regions.target
    if target.obstacle or not (regions.peaks and target.mode.optimum.regular):
        return False
    if target.problem.observations.has_black_box:
        return True
    regression = target.problem.observations.regression
    if regression is None or not (regression.has_linear_f and regression.family.log_concave):
        return False
    return bool(regression.rows * len(regression.location_columns) >= _LARGE)


def whitened_nuts(
    target: Unbounded, peak: Peak, draws: int, chains: int, seed: int, progressbar: bool
) -> tuple[Array, dict[str, Array]]:
    """Draws of the target by chain and draw, and the sampler's statistics."""
    centre, root = peak.point, peak.root

    def log_density(standard: Array) -> tuple[float, Array]:
        with np.errstate(all="ignore"):
            value, gradient = target.objective.gradient(centre + root @ standard)
        return -value, -gradient @ root

    model = from_pyfunc(
        len(centre),
        lambda: log_density,
        lambda *seeds: lambda standard: {"point": centre + root @ standard},
        [np.dtype(float)],
        [centre.shape],
        ["point"],
        make_initial_point_fn=lambda own: np.random.default_rng(own).normal(size=len(centre)),
    )
    stage = Stage("NUTS", chains * (_WARM_UP + draws))

    def count(states: list[Any]) -> None:
        stage.done = sum(chain.finished_draws for chain in states)

    with single_threaded_blas(), stage:
        found = nutpie.sample(
            model,
            draws=draws,
            tune=_WARM_UP,
            chains=chains,
            seed=int(np.random.default_rng(seed).integers(2**30)),
            progress_bar=False,
            progress_callback=count if progressbar else None,
            save_warmup=False,
        )
    if found["posterior"].sizes.get("draw") != draws:
        # nutpie answers an interrupt with what it has.
        raise KeyboardInterrupt
    stats = {name: found["sample_stats"][name].to_numpy() for name in _STATS}
    return found["posterior"]["point"].to_numpy(), stats


def compiled_nuts(
    model: Any,
    mode: Estimate | None,
    draws: int,
    chains: int,
    seed: int,
    progressbar: bool,
    *,
    thinning: int | None = None,
) -> xr.DataTree:
    """Compile the model and sample it, again with shorter steps if a few draws diverge."""
    options: dict[str, Any] = {}
    tuning: dict[str, Any] = {}
    targets, usual = (_PYMC_TARGET_ACCEPT, *_TARGET_ACCEPTS[1:]), 1
    if mode is not None and _may_be_level(mode):
        # nutpie crashes if a chain is on a level stretch when it re-tunes its step size.
        options["nuts_sampler"] = "pymc"
    elif not model.discrete_value_vars:
        size = _size(model)
        options["nuts_sampler"], tuning = "nutpie", _adaptation(mode, size)
        usual = _THINNING if mode is not None and _is_tiny(mode, size) else 1
        targets = _TARGET_ACCEPTS
        # PyMC's default is half the cores.
        options["cores"] = min(chains, cores())
        if starts := _starts(model, mode):
            # PyMC's jitter of ±1 ignores the parameters' units, and can land far from the mode.
            jittered = {rv for rv in model.free_RVs if rv.name not in starts}
            options |= {"initvals": starts, "compile_kwargs": {"jitter_rvs": jittered}}
    thinning = thinning or usual
    for target_accept in targets:
        # PyMC draws bars of its own, but none while it compiles.
        with paused() as watched:
            if watched:
                print("Compiling the model for NUTS.", file=sys.stderr, flush=True)
            idata: xr.DataTree = pm.sample(
                draws * thinning,
                chains=chains,
                model=model,
                random_seed=seed,
                progressbar=watched,
                quiet=not progressbar,
                nuts=tuning | {"target_accept": target_accept},
                **options,
            )
        if not 0 < divergences(idata) <= max(_CURABLE * chains * draws * thinning, 1):
            break
    idata["posterior"].attrs |= {"target_accept": target_accept, "thinning": thinning}
    return idata if thinning == 1 else _thinned(idata, thinning)


def _size(model: pm.Model) -> int:
    """How many numbers NUTS moves."""
    with without_compiler():
        return sum(np.size(start) for start in model.initial_point(0).values())


def _adaptation(mode: Estimate | None, size: int) -> dict[str, Any]:
    """How nutpie learns its mass matrix.

    A diagonal one mixes badly on correlated coefficients, as of uncentred columns. But learning
    one of low rank costs the cube of the size, which soon comes to far more than the sampling.
    """
    if size <= _NARROW:
        return {"adaptation": "low_rank"}
    if mode is None or mode.spread is None or not np.isfinite(mode.spread).all():
        return {}
    errors = np.linalg.norm(mode.spread, axis=1, keepdims=True)
    widths = np.linalg.svd(mode.spread / np.where(errors > 0, errors, 1), compute_uv=False)
    if widths.min(initial=1.0) > _CORRELATED:
        return {}
    return {"adaptation": "low_rank", "mass_matrix_update_freq": _SELDOM}


def _is_tiny(mode: Estimate, size: int) -> bool:
    """Whether all the gradients of a run cost a small part of what setting it up does."""
    observations = mode.problem.observations
    work = sum(function.work for function in observations.functions)
    return work + _WORK_PER_VALUE * (observations.count + size) <= _TINY


def _thinned(idata: xr.DataTree, thinning: int) -> xr.DataTree:
    """The last of every few draws, marked as divergent if any of those was."""
    for name in ("posterior", "sample_stats"):
        whole = idata[name].to_dataset()
        kept = whole.isel(draw=slice(thinning - 1, None, thinning))
        if name == "sample_stats":
            marks = whole["diverging"].to_numpy().reshape(whole.sizes["chain"], -1, thinning)
            kept["diverging"] = ("chain", "draw"), marks.any(axis=2)
        idata[name] = kept.assign_coords(draw=np.arange(kept.sizes["draw"]))
    return idata


def _may_be_level(mode: Estimate) -> bool:
    """Whether a flat prior meets a likelihood that has corners, or a direction with no slope."""
    problem = mode.problem
    flat = any(flat_elements(rv, problem.starts[rv].size).any() for rv in problem.roles.parameters)
    cornered = problem.observations.has_corners
    return flat and (cornered or (mode.optimum.trouble is None and not mode.optimum.regular))


def _starts(model: pm.Model, mode: Estimate | None) -> dict[str, Any]:
    """A point by variable, within a standard deviation of the mode and off any bound.

    nutpie scales its first steps by the gradient, and refuses the mode itself, which has none.
    """
    if mode is None or mode.optimum.trouble is not None or mode.spread is None:
        return {}
    coordinates, likelihood = mode.problem.coordinates, mode.problem.observations.likelihood
    box, objective = coordinates.box, likelihood if mode.target.one_scale else mode.target.objective
    centre = np.where(box.inside(mode.point), mode.point, (9 * mode.point + coordinates.start) / 10)
    shift = mode.spread @ np.random.default_rng(0).uniform(0.3, 1, mode.spread.shape[1])
    for share in (1, -1, 0.1, -0.1, 0.01, -0.01):
        point = centre + share * shift
        with np.errstate(all="ignore"):
            value, gradient = objective.gradient(box.clip(point))
        if box.inside(point).all() and np.isfinite(value) and gradient.all():
            values = mode.problem.parameters.unflatten(coordinates.natural(point))
            return {rv.name: values[rv.name] for rv in model.free_RVs if rv.name in values}
    return {}
