"""Maximum likelihood for PyMC models, set beside the sampled posterior."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from pm_mle.core.errors import ArgumentError, DataError, Error, FormulaError, ModelError
from pm_mle.core.findings import Finding, FitWarning

if TYPE_CHECKING:
    from pm_mle.bayes.comparison import compare_posterior
    from pm_mle.bayes.sampling import sample
    from pm_mle.builders import bernoulli, gaussian
    from pm_mle.graph.copies import with_flat_priors
    from pm_mle.result import Fit, fit

__all__ = [
    "ArgumentError",
    "DataError",
    "Error",
    "Finding",
    "Fit",
    "FitWarning",
    "FormulaError",
    "ModelError",
    "bernoulli",
    "compare_posterior",
    "fit",
    "gaussian",
    "sample",
    "with_flat_priors",
]

# Loaded on first use, because importing PyMC takes seconds that `pm-mle --help` should not.
_HOMES = {
    "Fit": "result",
    "bernoulli": "builders",
    "compare_posterior": "bayes.comparison",
    "fit": "result",
    "gaussian": "builders",
    "sample": "bayes.sampling",
    "with_flat_priors": "graph.copies",
}


def __dir__() -> list[str]:
    return __all__


if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module 'pm_mle' has no attribute {name!r}")
        return globals().setdefault(name, getattr(import_module(f"pm_mle.{_HOMES[name]}"), name))
