"""The plots. Each returns a Matplotlib figure that pyplot does not hold."""

from pm_mle.plots.comparison import plot_comparison
from pm_mle.plots.diagnostics import plot_diagnostics
from pm_mle.plots.estimates import plot_estimates
from pm_mle.plots.fit import plot_fit
from pm_mle.plots.pair import plot_pair
from pm_mle.plots.profile import plot_profile

__all__ = [
    "plot_comparison",
    "plot_diagnostics",
    "plot_estimates",
    "plot_fit",
    "plot_pair",
    "plot_profile",
]
