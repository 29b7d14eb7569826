"""One row of a table: pm_mle's interfaces against the fastest peer, with digits and memory."""

import tracemalloc

from benchmarks.timing import heading, milliseconds, race, row
from tests.references import digits


def table(title):
    columns = ("pm_mle", "fastest peer", "ratio", "digits", "peak memory, pm_mle and peer")
    heading(title, "work", *columns)


def peak_megabytes(run):
    """What Python and NumPy allocate; a peer's own C++ buffers are not seen."""
    tracemalloc.start()
    run()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return f"{peak / 1e6:,.0f}" if peak > 1e7 else f"{peak / 1e6:.1f}"


def versus(work, ours, peers, rounds=5):
    """Contenders return estimates and errors, or None for errors. Digits are the best agreement."""
    times, results = race(ours | peers, rounds)
    fastest = min(peers, key=times.get)

    def shared(own, peer):
        pairs = zip(results[own], results[peer], strict=True)
        return min(digits(a[: len(b)], b) for a, b in pairs if b is not None)

    agreement = max(min(shared(own, peer) for own in ours) for peer in peers)
    first = next(iter(ours))
    row(
        work,
        ", ".join(milliseconds(times[name]) for name in ours),
        f"{fastest} {milliseconds(times[fastest])}",
        ", ".join(f"{times[fastest] / times[name]:.1f}×" for name in ours),
        f"{agreement:.0f}",
        f"{peak_megabytes(ours[first])} and {peak_megabytes(peers[fastest])} MB",
    )
    return times[first]


def outcome(fit):
    return fit.params.to_numpy(), fit.std_errors.to_numpy()
