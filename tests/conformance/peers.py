"""PyTensor's own evaluation, with no compiler and no rewrites."""

import numpy as np
import pytensor
from pytensor.compile import Mode


def evaluator(inputs, outputs):
    with pytensor.config.change_flags(cxx="", mode="FAST_COMPILE"):
        function = pytensor.function(inputs, outputs, Mode("py", None), on_unused_input="ignore")

    def run(*values):
        # Inner graphs are linked on their first call.
        with pytensor.config.change_flags(cxx="", mode="FAST_COMPILE"), np.errstate(all="ignore"):
            return function(*values)

    return run


def differences(function, point, step=1e-5):
    """The Jacobian by central differences, with a column for each coordinate."""
    changes = [function(point + h) - function(point - h) for h in step * np.eye(len(point))]
    return np.stack(changes, axis=-1) / (2 * step)
