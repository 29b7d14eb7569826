"""Times contenders in turn, so that a change in the machine's load falls on all of them."""

import gc
import time
from statistics import median


def race(contenders, rounds=7, *, warm_up=True, rest=True):
    """Each contender's median time in seconds, and its last result. A first round warms up.

    Work that is too small to start threads or to leave much garbage needs no ``rest``.
    """
    times = {name: [] for name in contenders}
    results = {}
    for _ in range(rounds + warm_up):
        for name, run in contenders.items():
            results.pop(name, None)
            if rest:
                gc.collect()
                # BLAS threads spin for a moment after their last task, at the next one's cost.
                time.sleep(0.2)
            started = time.perf_counter()
            results[name] = run()
            times[name].append(time.perf_counter() - started)
    return {name: median(each[warm_up:]) for name, each in times.items()}, results


def heading(title, *columns):
    print(f"\n### {title}\n")
    row(*columns)
    row(*["---"] * len(columns))


def row(*cells):
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def milliseconds(seconds):
    return f"{1000 * seconds:,.0f} ms" if seconds >= 0.01 else f"{1000 * seconds:.1f} ms"
