"""Residuals."""

import numpy as np
import pandas as pd
import scipy.stats
from scipy import special

from pm_mle.autodiff.expressions import distribution, distribution_name
from pm_mle.core.arrays import Array
from pm_mle.core.errors import ModelError, require_choice
from pm_mle.core.findings import Kind
from pm_mle.estimation.estimate import Estimate
from pm_mle.inference.latent import given_modes
from pm_mle.inference.prediction.means import fitted_means
from pm_mle.likelihoods.families import Binomial
from pm_mle.model.prediction import Expressions, fitted_index

_STREAM = 1996


def residuals(estimate: Estimate, kind: str, random_seed: int | None) -> pd.Series:
    require_choice("kind", kind, ["response", "pearson", "deviance", "quantile"])
    estimate.problem.require_rows_in_memory("A residual for each row")
    with np.errstate(all="ignore"):
        values = residual_values(estimate, kind, random_seed)
    return pd.Series(values, fitted_index(estimate.problem), name=kind)


def residual_values(estimate: Estimate, kind: str, random_seed: int | None = 0) -> Array:
    estimate = given_modes(estimate)
    observations = estimate.problem.observations
    if estimate.optimum.trouble is Kind.UNBOUNDED and kind != "response":
        # These are measured against a scale that has collapsed.
        return np.full(observations.count, np.nan)
    # A stream of its own: data simulated with the same seed would be correlated with the jitter.
    rng = np.random.default_rng(np.random.SeedSequence(random_seed, spawn_key=(_STREAM,)))
    if observations.regression is None:
        return _general(estimate, kind, rng)
    family, means = observations.regression.family, fitted_means(estimate)
    if isinstance(family, Binomial):
        return _binomial(family, means, kind, rng)
    excess = family.response - means
    return np.asarray(
        excess
        if kind == "response"
        else excess / observations.functions[1](estimate.unbiased_point)
    )


def _between(lower: Array, upper: Array, rng: np.random.Generator) -> Array:
    """Normal scores of random levels between two log probabilities (Dunn and Smyth, 1996)."""
    share = rng.random(len(lower))
    return np.asarray(
        special.ndtri_exp(
            np.minimum(np.logaddexp(lower + np.log(share), upper + np.log1p(-share)), 0)
        )
    )


def _binomial(family: Binomial, p: Array, kind: str, rng: np.random.Generator) -> Array:
    successes, trials = family.response, family.counts
    excess = successes - trials * p
    if kind == "response":
        return np.asarray(excess / trials)
    if kind == "pearson":
        return np.where(excess == 0, 0, excess / np.sqrt(trials * p * (1 - p)))
    if kind == "deviance":
        half = special.rel_entr(successes, trials * p) + special.rel_entr(
            trials - successes, trials * (1 - p)
        )
        return np.asarray(np.sign(excess) * np.sqrt(2 * half.clip(0)))
    # Work in the nearer tail, where a probability keeps its digits.
    flip = excess > 0
    counts, chance = np.where(flip, trials - successes, successes), np.where(flip, 1 - p, p)
    law = scipy.stats.binom(trials, chance)
    scores = _between(law.logcdf(counts - 1), law.logcdf(counts), rng)
    return np.where(flip, -scores, scores)


def _general(estimate: Estimate, kind: str, rng: np.random.Generator) -> Array:
    problem, point = estimate.problem, estimate.point
    laws = problem.laws
    if kind == "quantile":
        return np.concatenate([_between(*laws.below(name, point), rng) for name in laws.responses])
    means = fitted_means(estimate)
    ((name, observed),) = laws.responses.items()
    excess = observed.ravel() - means
    if kind == "response":
        return np.asarray(excess)
    rv = problem.roles.model[name]
    family = distribution(rv)[0].name
    if kind == "pearson" and family == "poisson":
        return np.asarray(excess / np.sqrt(means))
    if kind == "pearson":
        variance = sum(
            w * np.nan_to_num(values - means, posinf=0, neginf=0) ** 2
            for values, w in laws.outcomes(name, point)
        )
        return np.asarray(excess / np.sqrt(variance))
    counts = observed.ravel()
    if family == "poisson":
        half = special.kl_div(counts, means)
    elif family == "negative_binomial":
        parts = Expressions(problem)
        size = parts.on_rows(parts.parameters[:1]).functions[0](point)
        half = special.rel_entr(counts, means) - special.rel_entr(counts + size, means + size)
    else:
        raise ModelError(
            "Deviance residuals need a saturated model, which pm_mle lacks for "
            f'{distribution_name(rv)}. Use kind="quantile".'
        )
    return np.asarray(np.sign(excess) * np.sqrt(2 * half.clip(0)))
