"""A model built on a Dask frame holds a sample of its rows. This keeps PyMC from using that."""

from typing import Any

import pymc as pm
import pytensor.tensor as pt
from pytensor.raise_op import CheckAndRaise

from pm_mle.core.errors import ModelError
from pm_mle.model.roles import current_model, shallow_copy

_GUARD = "rows_are_in_a_dask_frame"
ONLY_A_SAMPLE = (
    "This model was built on a Dask frame, and holds only a sample of its rows. mle.fit uses them "
    "all. For anything else, build the model on a table in memory."
)


class SubsampleModel(pm.Model):  # type: ignore[misc]
    """A model that says why it has no log density, before a compiled sampler hides the reason."""

    def logp(self, *arguments: Any, **options: Any) -> Any:
        if holds_subsample(self):
            raise ModelError(ONLY_A_SAMPLE)
        return super().logp(*arguments, **options)


def guard(model: Any) -> None:
    """Make the log density of any copy of the model raise too, since copies are plain models."""
    # A condition that is plainly false would be raised, and logged, by PyTensor's rewrites.
    never = pt.lt(pt.abs(model.free_RVs[0]).sum(), -1)
    with model:
        pm.Potential(_GUARD, CheckAndRaise(ModelError, ONLY_A_SAMPLE)(pt.constant(0.0), never))


def holds_subsample(model: Any) -> bool:
    return _GUARD in current_model(model).root.named_vars


def unguarded(model: Any) -> Any:
    """The model, for a caller that gives it other rows."""
    model = current_model(model).root
    if not holds_subsample(model):
        return model
    model = shallow_copy(model)
    term = dict.pop(model.named_vars, _GUARD)
    model.potentials = [each for each in model.potentials if each is not term]
    return model
