"""The weights of a posterior: which it may have, and its record of them."""

from hashlib import sha256

import xarray as xr

from pm_mle.core.errors import ArgumentError
from pm_mle.model.problem import Problem
from pm_mle.model.weights import FREQUENCY, SAMPLING, Weights


def frequencies(problem: Problem) -> Weights | None:
    """A problem's frequency weights; None if each row counts once. Sampling weights are refused."""
    weights = problem.observations.weights
    if weights is not None and not weights.are_frequencies:
        raise ArgumentError(
            f"A fit with {SAMPLING} has no posterior, because its weighted sum is not the "
            "likelihood of any data. Use its sandwich intervals, or fit.bootstrap()."
        )
    return None if weights is None or (weights.values == 1).all() else weights


def record_weights(idata: xr.DataTree, weights: Weights | None) -> None:
    """Put a digest of any weights where it stays with the draws, in memory and in a file."""
    if weights is not None:
        idata["posterior"].attrs[FREQUENCY] = _digest(weights)


def difference_in_weights(problem: Problem, idata: xr.DataTree) -> str:
    """How the weights of a posterior differ from a problem's; empty if they do not."""
    own, theirs = frequencies(problem), idata["posterior"].attrs.get(FREQUENCY)
    if own is None:
        return "" if theirs is None else f"it was drawn with {FREQUENCY}, and the fit has none"
    if theirs is None:
        return f"the fit has {FREQUENCY}, and it was drawn without them"
    return "" if theirs == _digest(own) else f"it was drawn with other {FREQUENCY}"


def _digest(weights: Weights) -> str:
    return f"sha256:{sha256(weights.values.astype('<i8').tobytes()).hexdigest()}"
