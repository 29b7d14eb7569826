"""What the checks behind findings cost on a million rows, and how well restarts recover."""

import cProfile
import pstats
import warnings

import numpy as np
from scipy.special import expit

import pm_mle as mle
from benchmarks.large import COLUMNS, ROWS, simulate
from benchmarks.timing import heading, milliseconds, race, row
from pm_mle.estimation import information
from pm_mle.estimation.diagnosis import checks
from pm_mle.estimation.separation import directions as separation
from pm_mle.estimation.separation import limit
from pm_mle.inference.influence.influential import influential_rows
from tests.references import moved_nist_fits

CHECKS = (
    checks.find,
    influential_rows,
    information.examine,
    limit.certifies,
    separation.find_separation,
)


def fitted(x, y):
    columns = {f"x{index}": column for index, column in enumerate(x.T)}
    fit = mle.fit(mle.bernoulli(f"y ~ {' + '.join(columns)}", columns | {"y": y}))
    return fit.summary(), [str(finding.kind) for finding in fit.findings]


def share_of_checks(x, y):
    """Time inside the checks, as a share of the rest of the call."""
    with cProfile.Profile() as profile:
        fitted(x, y)
    times = {key[:2]: entry[3] for key, entry in pstats.Stats(profile).stats.items()}

    def spent(function):
        return times.get((function.__code__.co_filename, function.__code__.co_firstlineno), 0)

    inside = sum(map(spent, CHECKS))
    return inside / (spent(fitted) - inside)


def large_tables():
    rng, x, eta = simulate()
    y = rng.random(ROWS) < expit(eta)
    steep = rng.random(ROWS) < expit(5 * eta)
    with_level, with_tie, certain = x.copy(), x.copy(), y.copy()
    rare = rng.choice(ROWS, 50, replace=False)
    certain[rare] = True
    with_level[:, -1] = np.isin(np.arange(ROWS), rare)
    with_tie[:, -1] = -with_tie[:, 0] + np.isin(np.arange(ROWS), rare[:3])
    tables = {
        "healthy": (x, y),
        "healthy, with probabilities near 0 and 1": (x, steep),
        "complete separation by all columns": (x, eta > 0),
        "complete separation by two columns": (x, x[:, 0] + x[:, 1] > 0),
        "a level of 50 rows, all successes": (with_level, certain),
        "a sum of columns that separates 3 rows": (with_tie, certain),
    }
    times, results = race({name: lambda t=table: fitted(*t) for name, table in tables.items()}, 3)
    columns = ("finding", "time", "against healthy", "checks add")
    heading(f"Checks on a logistic fit, {ROWS:,} × {COLUMNS}", "", *columns)
    for name, (_, kinds) in results.items():
        share = (
            "" if kinds else f"{np.median([share_of_checks(*tables[name]) for _ in range(3)]):.1%}"
        )
        ratio = f"{times[name] / times['healthy']:.1f}×"
        row(name, ", ".join(kinds) or "none", milliseconds(times[name]), ratio, share)


def moved_starts(repeats=5):
    rng = np.random.default_rng(1)
    columns = ("runs", "reach the certified likelihood", "miss with no finding")
    heading("NIST starts moved by up to 7%", "parameters rescaled by", *columns)
    for factor in (1, 1e4, 1e-5):
        outcomes = [
            (reached, not reached and not fit.findings)
            for _ in range(repeats)
            for fit, reached in moved_nist_fits(factor, rng)
        ]
        row(f"{factor:g}", len(outcomes), *np.sum(outcomes, axis=0))


def main():
    with warnings.catch_warnings(action="ignore", category=mle.FitWarning):
        large_tables()
        moved_starts()
