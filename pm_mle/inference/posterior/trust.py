"""Whether a sampler's draws support a conclusion, and if not, why and what to do."""

from collections.abc import Iterable
from typing import Any

import pandas as pd
import xarray as xr

from pm_mle.core.arrays import Array
from pm_mle.inference.posterior.draws import divergences

UNTRUSTED = "the sampler cannot be trusted"
# An attribute of the posterior: a sentence that is empty if its draws miss no mass.
MISSED = "missed_mass"
RESAMPLE = "Sample again with mle.sample's default method, auto"
_FOR_DIVERGENCES = f"{RESAMPLE}; if these are its draws, narrow the widest priors or reparameterise"
_FOR_SLOW_CHAINS = f"{RESAMPLE}, with four chains and more draws"
# The limits of Vehtari et al. (2021).
_MAX_R_HAT, _MIN_ESS = 1.01, 400
# Chains that disagree this much about one parameter have not settled in any.
_UNSETTLED_R_HAT = 1.1


def statistics(draws: Array, ci_prob: float) -> pd.DataFrame:
    """ArviZ's summary of values by chain, draw and place."""
    data = xr.Dataset(
        {"value": (("chain", "draw", "place"), draws)}, {"place": range(draws.shape[-1])}
    )
    # ArviZ brings Matplotlib, which a fit would otherwise wait half a second for.
    import arviz as az

    found = az.summary(data, ci_prob=ci_prob, ci_kind="eti", round_to="none")
    ends = dict(zip(found.filter(like="eti").columns, ("cred_low", "cred_high"), strict=True))
    return pd.DataFrame(found).rename(columns=ends).astype(float)


def distrust(posterior: pd.DataFrame, idata: xr.DataTree) -> list[str]:
    """For each row of `statistics`, why its draws support no conclusion; empty if they do."""
    missed = idata["posterior"].attrs.get(MISSED)
    causes = [missed or cause for cause in diagnosed(posterior, idata)]
    return [cause and f"{UNTRUSTED}: {cause}" for cause in causes]


def without_remedy(doubt: str) -> str:
    """A verdict, less any second sentence."""
    return doubt.rpartition(". ")[0] or doubt


def as_sentence(doubts: Iterable[str]) -> str:
    """The first of some verdicts of `distrust`, with no remedy; empty if they all are."""
    doubt = without_remedy(next(filter(None, doubts), ""))
    return doubt and f"{doubt[0].upper()}{doubt[1:]}."


def remedy(doubt: str) -> str:
    """What to do about a verdict of `distrust`. One of missed mass ends with its own remedy."""
    if own := doubt.removeprefix(without_remedy(doubt)):
        return f"{own.removeprefix('. ')}."
    return f"{_FOR_DIVERGENCES if 'divergent' in doubt else _FOR_SLOW_CHAINS}."


def diagnosed(posterior: pd.DataFrame, idata: xr.DataTree) -> list[str]:
    """What the chains' own diagnostics say against each row."""
    diverged = divergences(idata)
    unsettled = (posterior["r_hat"] > _UNSETTLED_R_HAT).any()

    def cause(row: Any) -> str:
        if diverged:
            return f"{diverged} divergent draw{'s' * (diverged > 1)}"
        if row.r_hat > _MAX_R_HAT:
            return "high R-hat"
        if not (row.ess_bulk >= _MIN_ESS and row.ess_tail >= _MIN_ESS):
            return "low ESS"
        return "high R-hat in another parameter" if unsettled else ""

    return [cause(row) for row in posterior.itertuples()]
