"""Maximum likelihood for PyMC models, set beside the sampled posterior."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from pm_mle.core.errors import ArgumentError, DataError, Error, FormulaError, ModelError
from pm_mle.core.findings import Finding, FitWarning
from pm_mle.core.progress import Stage

if TYPE_CHECKING:
    from pm_mle.bayes.comparison import compare_posterior
    from pm_mle.bayes.sampling import sample
    from pm_mle.builders import bernoulli, gaussian, regression
    from pm_mle.comparing import compare_fits, lr_test, score_test
    from pm_mle.each import Fits, fit_each
    from pm_mle.fitting import fit
    from pm_mle.inference.bootstrap.result import Bootstrap
    from pm_mle.inference.profile.curves import Profile
    from pm_mle.model.copies import with_flat_priors
    from pm_mle.plots import (
        plot_comparison,
        plot_diagnostics,
        plot_estimates,
        plot_fit,
        plot_pair,
        plot_profile,
    )
    from pm_mle.reports import report
    from pm_mle.result import Fit
    from pm_mle.storage import load, save

__all__ = [
    "ArgumentError",
    "Bootstrap",
    "DataError",
    "Error",
    "Finding",
    "Fit",
    "FitWarning",
    "Fits",
    "FormulaError",
    "ModelError",
    "Profile",
    "bernoulli",
    "compare_fits",
    "compare_posterior",
    "fit",
    "fit_each",
    "gaussian",
    "load",
    "lr_test",
    "plot_comparison",
    "plot_diagnostics",
    "plot_estimates",
    "plot_fit",
    "plot_pair",
    "plot_profile",
    "regression",
    "report",
    "sample",
    "save",
    "score_test",
    "with_flat_priors",
]

# Loaded on first use, because importing PyMC takes seconds that `pm-mle --help` should not.
_HOMES = {
    "Bootstrap": "inference.bootstrap.result",
    "Fit": "result",
    "Fits": "each",
    "fit_each": "each",
    "Profile": "inference.profile.curves",
    "bernoulli": "builders",
    "compare_fits": "comparing",
    "compare_posterior": "bayes.comparison",
    "fit": "fitting",
    "gaussian": "builders",
    "regression": "builders",
    "lr_test": "comparing",
    "load": "storage",
    "save": "storage",
    "report": "reports",
    "plot_comparison": "plots",
    "plot_diagnostics": "plots",
    "plot_estimates": "plots",
    "plot_fit": "plots",
    "plot_pair": "plots",
    "plot_profile": "plots",
    "sample": "bayes.sampling",
    "score_test": "comparing",
    "with_flat_priors": "model.copies",
}


def __dir__() -> list[str]:
    return __all__


if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module 'pm_mle' has no attribute {name!r}")
        # It is shown only as a part of a command's work.
        with Stage("importing libraries", show=False):
            home = import_module(f"pm_mle.{_HOMES[name]}")
        return globals().setdefault(name, getattr(home, name))
