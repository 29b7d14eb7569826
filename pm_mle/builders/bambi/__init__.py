"""Writes a Bambi model again as a builder would, so that it reads other tables too.

Bambi's own PyMC model holds its rows as constants, clips its probabilities, and has the intercept
of centred predictors. The copy has Bambi's names, priors and posterior, and none of those.
"""

import sys
from typing import Any


def from_bambi(model: Any) -> Any:
    """The PyMC model of a ``bambi.Model``. Anything else is returned as it is."""
    # Bambi is no dependency, and whoever has one of its models has imported it.
    if (bambi := sys.modules.get("bambi")) is None or not isinstance(model, bambi.Model):
        return model
    from pm_mle.builders.bambi.model import translated

    return translated(model)
