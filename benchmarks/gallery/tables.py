"""Prints the times, the worst ratios to the targets, and whatever went wrong."""

import numpy as np

from benchmarks.gallery.steps import PLOTS
from benchmarks.timing import heading, row

WORST = 5


def _columns(steps):
    columns = {}
    for step in steps:
        columns.setdefault("plots" if step in PLOTS else step, []).append(step)
    return columns


def begin(title, steps, cpu):
    heading(f"The {title}, in {'processor ' * cpu}seconds", "model", *_columns(steps))


def add(name, steps, outcomes):
    cells = []
    for column in _columns(steps).values():
        found = [outcomes[step] for step in column if step in outcomes]
        times = [each.seconds for each in found if np.isfinite(each.seconds)]
        words = sorted({each.status for each in found} - {"ok"})
        cells.append(", ".join([f"{sum(times):.3g}"] * bool(times) + words) or "–")
    row(name, *cells)


def _seconds(outcomes, *steps):
    """The time of some steps together: inf if one was stopped, and NaN if one has no time."""
    found = [outcomes[step] for step in steps if step in outcomes]
    if any(each.status == "stopped" for each in found):
        return np.inf
    return np.sum([each.seconds for each in found]) if len(found) == len(steps) else np.nan


def targets(entries, results):
    """Every ratio is the peer's time, or the time allowed, over ours. So more is better."""

    def ratios(name, of):
        twin = results.get(entries[name].twin, {})
        nutpie = _seconds(of, "nutpie")
        allowed = np.maximum(3 * nutpie, 10) if "nutpie" in of else 10
        return {
            ("`fit` against `find_MAP`", "2×"): _seconds(of, "find_MAP") / _seconds(of, "fit"),
            ("`fit` and `confint` against nutpie", "2×; median 10×"): nutpie
            / _seconds(of, "fit", "confint"),
            ("`fit`, `sample` and `report` against 3 times nutpie, or 10 s", "1×"): allowed
            / _seconds(of, "fit", "sample", "report"),
            ("a `fit` with a finding against 10 times its healthy twin", "1×"): 10
            * _seconds(twin, "fit")
            / _seconds(of, "fit"),
            ("`sample` against nutpie", "1×"): nutpie / _seconds(of, "sample"),
        }

    found = {}
    for name, outcomes in results.items():
        for target, ratio in ratios(name, outcomes).items():
            if not np.isnan(ratio):
                found.setdefault(target, {})[name] = ratio
    if found:
        heading("Times as fast", "work", "target", "met", "median", "worst")
    for (work, target), each in found.items():
        met = sum(ratio >= int(target.partition("×")[0]) for ratio in each.values())
        worst = (f"{name} {each[name]:.2g}×" for name in sorted(each, key=each.get)[:WORST])
        median = np.median(list(each.values()))
        row(work, target, f"{met} of {len(each)}", f"{median:.1f}×", ", ".join(worst))


def faults(results):
    found = [
        (name, step, outcome)
        for name, outcomes in results.items()
        for step, outcome in outcomes.items()
        if outcome.status != "ok"
    ]
    if found:
        heading("Wrong, refused, crashed or stopped", "model", "step", "outcome", "reason")
    for name, step, outcome in found:
        row(name, step, outcome.status, " ".join(outcome.note.replace("|", r"\|").split()))
