"""Computes what a report says, and notes why any part is left out."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
import xarray as xr

from pm_mle.bayes.comparison import compare_posterior
from pm_mle.bayes.coverage import with_coverage
from pm_mle.core.errors import Error
from pm_mle.core.findings import Finding, FitWarning, Kind
from pm_mle.core.options import Options
from pm_mle.display.description import Description
from pm_mle.display.overview import MAX_ROWS, Overview
from pm_mle.display.words import is_curve
from pm_mle.inference.posterior.draws import parameter_draws
from pm_mle.inference.posterior.trust import UNTRUSTED
from pm_mle.inference.profile.profiler import MAX_PROFILED
from pm_mle.model.weights import SAMPLING
from pm_mle.plots.posterior import checked_draws
from pm_mle.result import (
    Fit,
    description_of,
    estimate_of,
    has_model,
    options_of,
    overview_of,
    saved_of,
)

LEVEL = 0.95
# In the units of Target.iteration_cost, summed over the parameters: some ten seconds of refits.
_REFIT_BUDGET = 0.5
# After these, no estimate or interval is fit to be quoted.
_DISQUALIFYING = (
    Kind.UNBOUNDED,
    Kind.NOT_CONVERGED,
    Kind.INFLUENTIAL_ROW,
    Kind.LACK_OF_FIT,
    Kind.POOR_APPROXIMATION,
)
_INTEGRATED = "Integrated out "
# For a fit whose description does not name its link, as that in a file from release 0.1 does not.
_ANY_RATIO = "Under a logit link, the exponentiated slopes are odds ratios."
_NEED_A_LIKELIHOOD = "AIC, BIC, profile likelihoods, tests of fit and the posterior"
_NO_LIKELIHOOD = (
    "Each needs the likelihood of the data. With sampling weights the fit maximises an estimate of "
    "the population's log-likelihood instead, whose curvature does not measure the uncertainty."
)


@dataclass
class Evidence:
    """A fit's numbers. Those that are None do not apply, or are among the omissions."""

    fit: Fit
    idata: xr.DataTree | None
    overview: Overview
    options: Options
    wald: pd.DataFrame
    description: Description | None = None
    profile: pd.DataFrame | None = None
    term_tests: pd.DataFrame | None = None
    goodness: pd.DataFrame | None = None
    # The result of compare_posterior, or failing that, a summary of the draws alone.
    posterior: pd.DataFrame | None = None
    term_method: str = "wald"
    # Findings that turned up after the fit.
    later: list[Finding] = field(default_factory=list)
    # The reason for leaving out each part.
    omissions: dict[str, str] = field(default_factory=dict)

    @property
    def penalised(self) -> bool:
        return self.options["penalty"] is not None

    @property
    def has_own_degrees(self) -> bool:
        """Whether its coefficients have t intervals, on Satterthwaite's degrees of freedom."""
        return "df" in self.wald

    @property
    def has_sampling_weights(self) -> bool:
        return self.options.get(SAMPLING) is not None

    @property
    def ratios(self) -> str:
        """What exp(θ) is, in words."""
        stored = self.description.ratios if self.description else []
        return " ".join(stored) or _ANY_RATIO

    @property
    def compared(self) -> bool:
        return self.posterior is not None and "mle" in self.posterior

    @property
    def integration(self) -> str:
        """How the random effects were integrated out, as in "exactly"; empty if there are none."""
        notes = (note for note in self.overview.notes if note.startswith(_INTEGRATED))
        return next(notes, "").removeprefix(_INTEGRATED).partition(":")[0]

    @property
    def assumptions(self) -> list[str]:
        """The overview's notes, without those that the report has its own way to say."""
        return [n for n in self.overview.notes if not n.startswith(("The first ", _INTEGRATED))]

    @property
    def is_curve(self) -> bool:
        if has_model(self.fit):
            return is_curve(estimate_of(self.fit).on_sample.problem)
        return bool(self.description and self.description.curve)

    @property
    def is_superseded(self) -> bool:
        """Whether profiling found a higher maximum."""
        return any(finding.kind == Kind.MULTIPLE_OPTIMA for finding in self.later)

    @property
    def supports_answers(self) -> bool:
        return not (self.has(*_DISQUALIFYING) or self.is_superseded)

    @property
    def misfits(self) -> pd.Series:
        """The p of each test that rejects the model."""
        p = pd.Series(dtype=float) if self.goodness is None else self.goodness["p_value"]
        return p[p < 1 - LEVEL]

    @property
    def trusts_draws(self) -> bool:
        table = self.posterior
        return table is not None and not table["verdict"].str.startswith(UNTRUSTED).any()

    @property
    def can_refit(self) -> bool:
        """Whether refits for each parameter would take no longer than a reader would wait."""
        target = estimate_of(self.fit).target
        count = len(self.wald)
        return count <= MAX_ROWS and count * target.iteration_cost <= _REFIT_BUDGET

    def is_fixed(self, label: str) -> bool:
        return label in (self.options["fixed"] or ())

    def has(self, *kinds: Kind) -> bool:
        return any(finding.kind in kinds for finding in self.fit.findings)

    def attempt[T](self, part: str, compute: Callable[[], T]) -> T | None:
        try:
            with self.listening():
                return compute()
        except Error as error:
            self.omissions[part] = str(error)
            return None

    @contextmanager
    def listening(self) -> Iterator[None]:
        """Keep the findings that turn up on the way, such as a profile's higher maximum."""
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", FitWarning)
            yield
        for each in caught:
            if isinstance(each.message, FitWarning):
                self.later += [f for f in each.message.findings if f not in self.later]
            else:
                warnings.warn_explicit(each.message, each.category, each.filename, each.lineno)


def gather(fit: Fit, idata: xr.DataTree | None) -> Evidence:
    found = Evidence(fit, idata, overview_of(fit), options_of(fit), fit.summary(ci_prob=LEVEL))
    if found.has_sampling_weights:
        found.omissions[_NEED_A_LIKELIHOOD] = _NO_LIKELIHOOD
        found.idata = idata = None
    if idata is not None and found.options.get("reml"):
        found.omissions["The posterior"] = "It is compared with an MLE. Fit again without reml=."
        found.idata = idata = None
    if idata is not None and has_model(fit):
        # Once, and not again for each figure.
        problem = estimate_of(fit).problem
        found.idata = idata = with_coverage(problem, idata, parameter_draws(problem, idata))
    if idata is not None:
        with found.listening():
            found.posterior = _posterior(found, idata)
    found.description = found.attempt("The model's equations", lambda: description_of(fit))
    if not has_model(fit):
        part = "The effects in words, profile intervals, tests and plots"
        found.omissions[part] = "They need the model, and the fit was loaded without it."
        return found
    estimate = estimate_of(fit)
    if estimate.information is None or not np.isfinite(fit.loglik):
        found.omissions["Intervals and tests"] = "The fit reached no maximum of the likelihood."
        return found
    if not estimate.robust:
        found.profile = _profile(found)
    if getattr(estimate.problem.roles.recipe, "terms", None):
        by_wald = estimate.robust or found.has_own_degrees or found.options.get("reml")
        found.term_method = "lr" if found.can_refit and not by_wald else "wald"
        found.term_tests = found.attempt(
            "Tests of terms", lambda: fit.term_tests(method=found.term_method)
        )
    if found.integration:
        found.omissions["Tests of fit"] = (
            "They need independent rows, and the rows of a group share its random effects."
        )
    elif not found.has_sampling_weights:
        found.goodness = found.attempt("A test of fit", fit.goodness_of_fit)
    return found


def _posterior(found: Evidence, idata: xr.DataTree) -> pd.DataFrame | None:
    """Draws of another model are an error, since the reader asked for them to be compared."""
    fit, part = found.fit, "The comparison with the posterior"
    if not has_model(fit):
        saved = saved_of(fit)
        if saved and saved.comparison is not None and saved.holds(idata):
            return saved.comparison
        found.omissions[part] = "It needs the model, and the fit was loaded without it."
        return None
    if not found.penalised:
        return compare_posterior(fit, idata, ci_prob=LEVEL)
    found.omissions[part] = "A penalised fit is not an MLE, so the posterior is shown alone."
    problem = estimate_of(fit).problem
    return checked_draws(problem, idata, LEVEL).summary


def _profile(found: Evidence) -> pd.DataFrame | None:
    if found.compared and found.posterior is not None and len(found.wald) <= MAX_PROFILED:
        return found.posterior[["conf_low", "conf_high"]].reindex(found.wald.index)
    if not found.can_refit:
        found.omissions["Profile intervals"] = (
            "They are slow at this size; fit.confint() gives them."
        )
        return None
    return found.attempt("Profile intervals", lambda: found.fit.confint(ci_prob=LEVEL))
