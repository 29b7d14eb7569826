"""Compares a fit with its independent answer. Each check yields what is wrong, in words."""

import numpy as np
from scipy import stats


def _compared(fit, answer):
    """The label and the position in the answer of each element that both have."""
    for name in answer.starts:
        labels = [label for label in fit.params.index if label.split("[")[0] == name]
        positions = [i for i, each in enumerate(answer.names) if each == name]
        if labels:
            yield from zip(labels, positions, strict=True)


def faults_of_fit(entry, fit, answer):
    if not all(fit.params.index[0] in shown for shown in (str(fit), fit._repr_html_())):
        yield "its display lacks the estimates"
    kinds = {finding.kind for finding in fit.findings} - {"rows_dropped"}
    if kinds != {entry.finding} - {None}:
        yield f"the findings are {sorted(kinds)}, where {entry.finding or 'none'} is right"
    if not abs(fit.loglik - answer.loglik) <= answer.tolerance:
        yield f"the log-likelihood is {fit.loglik:.6f}, not {answer.loglik:.6f}"
    for label, index in _compared(fit, answer):
        estimate, error = answer.natural(answer.point)[index], answer.std_errors[index]
        if not abs(fit.params[label] - estimate) <= np.sqrt(answer.tolerance) * error:
            yield f"{label} is {fit.params[label]:.6g}, not {estimate:.6g}"
        # The expected information, n − p for n and REML all differ from the observed information.
        elif answer.errors and not 0.8 < fit.std_errors[label] / error < 1.25:
            yield f"the standard error of {label} is {fit.std_errors[label]:.4g}, not {error:.4g}"


def faults_of_intervals(fit, intervals, answer):
    """Checks the first and the last parameter's ends against the independent profile."""
    pairs = list(_compared(fit, answer))
    least = stats.chi2.ppf(0.95, 1) / 2
    slack = 0.01 + 3 * np.sqrt(answer.tolerance)
    for label, index in dict(pairs[:1] + pairs[-1:]).items():
        for end in intervals.loc[label].iloc[-2:]:
            if np.isnan(end):
                yield f"an end of {label} is NaN"
            elif np.isfinite(end) and end not in (0, 1):
                fall = answer.fall(index, end)
                # Least squares and linear mixed models have small-sample intervals instead.
                exact = np.isfinite(fit.r_squared) or "df" in fit.summary()
                if not (0.5 < fall < 4 if exact else abs(fall - least) < slack):
                    yield f"at {label} = {end:.6g} the profile has fallen by {fall:.3f}"
