"""Independence Metropolis chains (Tierney, 1994), and the checks that they have to pass.

Proposals do not depend on the chain's state, so they are all weighed in batches beforehand.
"""

from collections.abc import Callable
from dataclasses import dataclass
from math import ceil
from typing import NamedTuple

import numpy as np
from arviz_stats.base import array_stats
from scipy import special

from pm_mle.bayes.effects_chain import EffectsChain
from pm_mle.bayes.mixture import Mixture
from pm_mle.bayes.proposal import Proposal
from pm_mle.bayes.regions import MAX_PEAKS, Regions
from pm_mle.bayes.unbounded import Peak, Unbounded, Unsuitable
from pm_mle.core.arrays import Array, single_threaded_blas
from pm_mle.core.progress import Stage

# Beyond this the weights have no variance, and the chains no central limit theorem.
MAX_PARETO_K = 0.5
MIN_ACCEPTANCE = 0.35
# As a share of the draws.
MIN_ESS = 0.25
MAX_R_HAT = 1.01

# The checks always have this much to judge by, however few draws are asked for.
_LEAST_CHAINS, _LEAST_DRAWS = 4, 1000
_WARM_UP = 10
_FIRST_PILOT, _PILOT, _ROUNDS = 300, 2000, 4
# Shares of a pilot's draws that count, by their weights: enough, fair, and too few to go on.
_GOOD, _SECOND_TRY, _HOPELESS = 0.85, 0.6, 0.3
# Up to this many rows, twice the proposals cost less than setting up does.
_CHEAP_ROWS = 2000
# A posterior this many times as wide as its curvature says may have no end at all.
_MAX_STRETCH = 5.0
_BATCH = 1024
_CHECKED_PARAMETERS = 2
# A place whose weight is this many times the mean is seldom proposed, and may hold only so much.
_MAX_WEIGHT, _MAX_UNREACHED = 30.0, 3e-4
_MIXTURE_PILOT, _MIXTURE_ROUNDS, _HOPELESS_MIXTURE = 6000, 5, 0.03
# The most that a mixture's chains may cost, in rows times proposals, and in proposals for a draw.
_MAX_WORK, _MAX_THINNING = 2e9, 100
# The share of all the weight that one of a mixture's proposals may have, whatever the Pareto k.
_MAX_SHARE = 0.003
FAR_FROM_NORMAL = "the posterior is too far from normal"


@dataclass(frozen=True)
class Chains:
    """Draws by chain and draw, in unbounded coordinates."""

    points: Array
    log_densities: Array
    pareto_k: float
    acceptance: float
    thinning: int
    # By chain and draw, if the chains carried them.
    effects: Array | None


class Pilot(NamedTuple):
    """Proposals, with their weights as an importance sample."""

    standard: Array
    log_target: Array
    log_weights: Array
    log_natural: Array

    @property
    def efficiency(self) -> float:
        """The importance sample's effective size, as a share of its size."""
        if not np.isfinite(self.log_weights).any():
            return 0.0
        return float(1 / np.square(special.softmax(self.log_weights)).sum() / len(self.standard))


def _weigh(
    target: Unbounded,
    proposal: Proposal | Mixture,
    count: int,
    rng: np.random.Generator,
    show: bool = False,
) -> Pilot:
    standard, log_proposal = proposal.draw(count, rng)
    batches = np.array_split(standard, min(-(-count // _BATCH), 20 if show else 1))
    with Stage("weighing proposals" if show else "trying proposals") as stage:
        found = [target(proposal.place(batch)) for batch in stage.each(batches)]
    log_target, log_natural = map(np.concatenate, zip(*found, strict=True))
    return Pilot(standard, log_target, log_target - log_proposal, log_natural)


def _tuned(target: Unbounded, peak: Peak, rng: np.random.Generator) -> tuple[Proposal, Pilot]:
    """The best proposal that a few pilot samples lead to, with its own."""
    proposal = first = Proposal(peak.point, peak.root)
    pilot = _weigh(target, proposal, _FIRST_PILOT, rng)
    if pilot.efficiency < _GOOD:
        pilot = _weigh(target, proposal, _PILOT, rng)
    for _ in range(_ROUNDS):
        if not 0 < (before := pilot.efficiency) < _GOOD:
            break
        other = proposal.improved(*pilot[:3])
        trial = _weigh(target, other, _PILOT, rng)
        if trial.efficiency > before / 2:
            proposal, pilot = other, trial
        if trial.efficiency < 1.2 * before and (before > 0.5 or before < 0.02):
            break
    stretch = np.linalg.norm(np.linalg.solve(first.root, proposal.root), 2)
    if pilot.efficiency < _HOPELESS or stretch > _MAX_STRETCH:
        raise Unsuitable(FAR_FROM_NORMAL)
    return proposal, pilot


def _reaches(proposal: Proposal, pilot: Pilot, regions: Regions) -> bool:
    """Whether the proposal comes often enough to all the mass that the search found."""
    if not regions.profiles:
        return True
    points, shares = regions.landmarks()
    log_weights = regions.target(points)[0] - proposal.log_density(points)
    mean = special.logsumexp(pilot.log_weights) - np.log(len(pilot.log_weights))
    return bool(shares[log_weights - mean > np.log(_MAX_WEIGHT)].sum() < _MAX_UNREACHED)


def _affordable_thinning(target: Unbounded) -> float:
    return min(_MAX_WORK / (target.point_cost * _LEAST_CHAINS * _LEAST_DRAWS), _MAX_THINNING)


def tuned_mixture(regions: Regions, rng: np.random.Generator) -> tuple[Mixture, Pilot]:
    """A mixture over the regions and its pilot sample, or `Unsuitable` if that is a poor one."""
    target = regions.target
    if len(regions.peaks) > MAX_PEAKS:
        raise Unsuitable(f"the posterior has more than one mode, in fact over {MAX_PEAKS}")
    count = int(np.clip(_MAX_WORK / 30 / target.point_cost, _FIRST_PILOT, _MIXTURE_PILOT))
    mixture = Mixture.over(regions.parts())
    pilot = _weigh(target, mixture, count, rng)
    for _ in range(_MIXTURE_ROUNDS):
        if not 0 < (before := pilot.efficiency) < _GOOD:
            break
        mixture = mixture.improved(*pilot[:3])
        pilot = _weigh(target, mixture, count, rng)
        if _SECOND_TRY < pilot.efficiency < 1.1 * before:
            break
    if pilot.efficiency < _HOPELESS_MIXTURE:
        raise Unsuitable(FAR_FROM_NORMAL)
    return mixture, pilot


def _walk(
    first: float,
    log_weights: Array,
    rng: np.random.Generator,
    second_stage: Callable[[int, bool], bool] | None,
) -> Array:
    """After each proposal of one chain, which one the chain is at; -1 is its start."""
    hurdles = (log_weights + rng.standard_exponential(len(log_weights))).tolist()
    states, state, height = [], -1, first
    for index, (hurdle, own) in enumerate(zip(hurdles, log_weights.tolist(), strict=True)):
        if second_stage(index, hurdle > height) if second_stage else hurdle > height:
            state, height = index, own
        states.append(state)
    return np.array(states)


@single_threaded_blas()
def from_mixture(
    regions: Regions, draws: int, chains: int, rng: np.random.Generator, progressbar: bool
) -> Chains:
    """Run chains whose proposals come from all the regions, or raise `Unsuitable`."""
    target, (mixture, pilot) = regions.target, tuned_mixture(regions, rng)
    most = max(_affordable_thinning(target), 3)
    thinning = ceil(min((3 if target.point_cost <= _CHEAP_ROWS else 1.5) / pilot.efficiency, most))
    while True:
        try:
            return _run(target, mixture, pilot, thinning, draws, chains, rng, progressbar)
        except Unsuitable:
            if (thinning := 3 * thinning) > most:
                raise
        # A larger pilot sees the places where that run stuck.
        mixture = mixture.improved(*_weigh(target, mixture, 4 * len(pilot.standard), rng)[:3])
        pilot = _weigh(target, mixture, len(pilot.standard), rng)


@single_threaded_blas()
def from_peak(
    regions: Regions, draws: int, chains: int, rng: np.random.Generator, progressbar: bool
) -> Chains:
    """Run chains whose proposals come from around the one peak, or raise `Unsuitable`."""
    target = regions.target
    proposal, pilot = _tuned(target, regions.main, rng)
    if not _reaches(proposal, pilot, regions):
        raise Unsuitable("the posterior has a long tail or a plateau")
    thinning = round((2 if target.density.rows <= _CHEAP_ROWS else 1) * pilot.efficiency**-2)
    try:
        return _run(target, proposal, pilot, thinning, draws, chains, rng, progressbar)
    except Unsuitable:
        if pilot.efficiency < _SECOND_TRY:
            raise
    # Nearly equal weights can show a large Pareto k by chance. Heavier tails settle the matter.
    proposal = proposal.heavier()
    pilot = _weigh(target, proposal, _FIRST_PILOT, rng)
    return _run(target, proposal, pilot, 3 * thinning, draws, chains, rng, progressbar)


def _run(
    target: Unbounded,
    proposal: Proposal | Mixture,
    pilot: Pilot,
    thinning: int,
    draws: int,
    chains: int,
    rng: np.random.Generator,
    progressbar: bool,
) -> Chains:
    count = max(chains, _LEAST_CHAINS)
    length = (max(draws, _LEAST_DRAWS * _LEAST_CHAINS // count) + _WARM_UP) * thinning
    run = _weigh(target, proposal, count * length, rng, progressbar)
    # Each chain starts at a pilot draw chosen by its weight, which is nearly a posterior draw.
    starts = rng.choice(len(pilot.standard), count, p=special.softmax(pilot.log_weights))
    mixed = isinstance(proposal, Mixture)
    pareto_k = float(array_stats.psislw(-run.log_weights[np.isfinite(run.log_weights)])[1])
    # Where parts meet, a mixture's weights have steps, which look like a heavy tail.
    if not (
        pareto_k <= MAX_PARETO_K or (mixed and special.softmax(run.log_weights).max() < _MAX_SHARE)
    ):
        raise Unsuitable(f"the proposals' weights have a Pareto k of {pareto_k:.2f}")
    carried: list[EffectsChain | None] = [None] * count
    if not target.exact:
        firsts, proposed = proposal.place(pilot.standard[starts]), proposal.place(run.standard)
        pairs = zip(firsts, np.split(proposed, count), strict=True)
        carried = [target.effects_chain(first, own, thinning, rng) for first, own in pairs]
    walks = zip(pilot.log_weights[starts], run.log_weights.reshape(count, -1), carried, strict=True)
    states = np.array([_walk(first, weights, rng, own) for first, weights, own in walks])
    acceptance = float((states == np.arange(length)).mean())
    states = states[:, _WARM_UP * thinning :: thinning]
    if acceptance * (thinning if mixed else 1) < MIN_ACCEPTANCE or (states < 0).any():
        raise Unsuitable(f"only {acceptance:.0%} of the proposals were accepted")
    picks = states + length * np.arange(count)[:, None]
    points = proposal.place(run.standard[picks])
    _require_mixing(np.dstack([points, run.log_target[picks]]))
    kept, effects = np.s_[:chains, :draws], None
    if not target.exact:
        effects = np.array([each.kept[_WARM_UP:] for each in carried if each])
        _require_mixing(effects)
        effects = effects[kept]
    densities = run.log_natural[picks][kept]
    return Chains(points[kept], densities, pareto_k, acceptance, thinning, effects)


def _require_mixing(series: Array) -> None:
    """Check ESS and R-hat where they are worst: all coordinates move, or stay, together."""
    deviations = series - series.mean(axis=(0, 1))
    halves = deviations[:, : series.shape[1] // 2 * 2].reshape(2 * len(series), -1, series.shape[2])
    persistence = np.square(halves.mean(axis=1)).mean(axis=0) / deviations.var(axis=(0, 1))
    worst = series[..., np.argsort(persistence)[-_CHECKED_PARAMETERS:]]
    axes = {"chain_axis": 0, "draw_axis": 1}
    ess = min(
        array_stats.ess(worst, method="bulk", relative=True, **axes).min(),
        array_stats.ess(worst, method="tail", prob=(0.05, 0.95), relative=True, **axes).min(),
    )
    if not ess >= MIN_ESS:
        raise Unsuitable(f"the effective sample size was only {ess:.0%} of the draws")
    if not (r_hat := array_stats.rhat(worst, **axes).max()) <= MAX_R_HAT:
        raise Unsuitable(f"R-hat was {r_hat:.3f}")
