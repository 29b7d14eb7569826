"""Runs the chosen models, each in its own process, so that a hang or a crash spoils no other."""

import argparse
import multiprocessing

import pm_mle as mle
from benchmarks.gallery import tables
from benchmarks.gallery.entries import SETS, entries
from benchmarks.gallery.steps import OURS, PEERS, PLOTS, Outcome, serve

GROUPS = {"ours": OURS, "peers": PEERS, "plots": PLOTS}
# A step that fails takes with it those that need its result.
NEEDED_BY = {"fit": set(OURS) - {"sample"}, "sample": {"plot_comparison", "report"}}


def measure(name, steps, cpu, limit):
    """Each step's outcome. After a step that hangs or dies, a new process takes the rest."""
    context = multiprocessing.get_context("forkserver")
    homes = [getattr(mle, each).__module__ for each in mle.__all__]
    context.set_forkserver_preload([__name__, "arviz", "nutpie", *homes])
    outcomes, left = {}, list(steps)
    while left:
        receiver, sender = context.Pipe(duplex=False)
        process = context.Process(target=serve, args=(name, left, cpu, sender))
        process.start()
        sender.close()
        for step in list(left):
            try:
                answered = receiver.poll(limit)
                outcome = receiver.recv() if answered else Outcome(status="stopped")
            except EOFError:
                answered, outcome = False, Outcome(status="crashed", note="its process died")
            outcomes[step] = outcome
            lost = NEEDED_BY.get(step, ()) if outcome.status not in ("ok", "wrong") else ()
            left = [each for each in left if each != step and each not in lost]
            if lost or not answered:
                break
        process.kill()
        process.join()
    return outcomes


def main(arguments=()):
    parser = argparse.ArgumentParser("python -m benchmarks.gallery", description=__doc__)
    parser.add_argument(
        "models", nargs="*", help="models, their modules or their sets; or else all"
    )
    choices = [*GROUPS, *OURS, *PEERS]
    parser.add_argument("--steps", nargs="+", choices=choices, default=["ours", "peers"])
    parser.add_argument("--cpu", action="store_true", help="processor time, for a busy machine")
    parser.add_argument("--limit", type=float, default=120, help="seconds for a step's rounds")
    parser.add_argument("--list", action="store_true", help="only describe the models")
    options = parser.parse_args(arguments)
    chosen = {step for each in options.steps for step in GROUPS.get(each, [each])}
    steps = [step for step in OURS + PEERS if step in chosen]
    known = {*entries(), *SETS, *" ".join(SETS.values()).split()}
    if unknown := set(options.models) - known:
        parser.error(f"no model is called {', '.join(sorted(unknown))}; --list shows them")

    for title in SETS:
        selected = {
            name: entry
            for name, entry in entries(title).items()
            if not options.models
            or {name, title, entry.build.__module__.rpartition(".")[2]} & set(options.models)
        }
        if options.list:
            for name, entry in selected.items():
                print(f"{name:24}{entry.build.__doc__.splitlines()[0]}")
        elif selected:
            tables.begin(title, steps, options.cpu)
            results = {}
            for name in selected:
                results[name] = measure(name, steps, options.cpu, options.limit)
                tables.add(name, steps, results[name])
            tables.targets(selected, results)
            tables.faults(results)
