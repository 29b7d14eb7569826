"""The calls that are timed on one model. They run in a process of their own."""

import logging
import os
import tempfile
import time
import traceback
import warnings
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

import matplotlib.pyplot as plt
import pymc as pm
from threadpoolctl import threadpool_limits

import pm_mle as mle
from benchmarks.gallery.checks import faults_of_fit, faults_of_intervals
from benchmarks.gallery.entries import entries
from pm_mle.core.arrays import cores

PLOTS = [f"plot_{x}" for x in ("fit", "diagnostics", "estimates", "profile", "pair", "comparison")]
OURS = ["fit", "confint", "predict", "bootstrap", "sample", *PLOTS, "report"]
PEERS = ["find_MAP", "nutpie"]
REPLICATES = 100
# These steps enter a ratio with a peer whose cache is warm, so they too have a second round.
REPEATED = ("fit", "confint", "find_MAP")
# A first round of ours that is longer than this, in seconds, is not mostly warming up.
LONG = 10


@dataclass
class Outcome:
    """A step's time, and if it is not "ok", whether it was wrong, refused, crashed or stopped."""

    seconds: float = float("nan")
    status: str = "ok"
    note: str = ""


class Steps:
    """Each step prepares what it needs, and returns the call to time, or None if there is none.

    A model or a fit may remember earlier work, so a step that has a target gets a new one.
    """

    def __init__(self, entry):
        self.entry = entry

    @cached_property
    def answer(self):
        return self.entry.build()[1]

    @cached_property
    def fitted(self):
        return self.fit()()

    @cached_property
    def idata(self):
        return self.sample()()

    def model(self):
        return self.entry.build()[0]

    def fit(self):
        return partial(mle.fit, self.model(), progressbar=False, **self.entry.options)

    def confint(self):
        return self.fit()().confint

    def predict(self):
        return partial(self.fitted.predict, interval="confidence")

    def bootstrap(self):
        return partial(self.fitted.bootstrap, REPLICATES, random_seed=1, progressbar=False)

    def sample(self):
        return partial(mle.sample, self.model(), random_seed=1, progressbar=False)

    def plot(self, name):
        fit = self.fitted
        others = [self.idata] if name == "plot_comparison" else []

        def draw():
            getattr(mle, name)(fit.profile() if name == "plot_profile" else fit, *others)
            for number in plt.get_fignums():
                plt.figure(number).canvas.draw()
            plt.close("all")

        return draw

    def report(self):
        fit, idata = self.fit()(), self.idata

        def write():
            with tempfile.TemporaryDirectory() as folder:
                mle.report(fit, Path(folder) / "report.html", idata=idata)

        return write

    def find_MAP(self):
        # The joint mode of parameters and random effects is no estimate of anything.
        if self.fitted.latent is not None and len(self.fitted.latent):
            return None
        options = {"progressbar": False, "return_inferencedata": True, "jitter": False}
        return partial(pm.find_MAP, model=self.model(), **options)

    def nutpie(self):
        options = {"nuts_sampler": "nutpie", "random_seed": 1, "quiet": True, "progressbar": False}
        # A short run fills the compiler's cache.
        pm.sample(
            2, tune=2, chains=1, model=self.model(), compute_convergence_checks=False, **options
        )
        return partial(pm.sample, model=self.model(), chains=4, cores=min(cores(), 4), **options)

    def run(self, step, clock):
        prepare = partial(self.plot, step) if step in PLOTS else getattr(self, step)
        times = []
        for _ in range(2 if step in REPEATED else 1):
            if (call := prepare()) is None:
                return Outcome()
            started = clock()
            result = call()
            times.append(clock() - started)
            if step in OURS and times[0] > LONG:
                break
        # The answers' matrices are too small for threads to pay.
        with threadpool_limits(1):
            faults = list(self.take(step, result))
        return Outcome(min(times), "wrong" if faults else "ok", "; ".join(faults[:4]))

    def take(self, step, result):
        """Keeps a result that later steps need, and yields what is wrong with it."""
        if step == "fit":
            self.fitted = result
            yield from faults_of_fit(self.entry, result, self.answer)
        elif step == "confint":
            yield from faults_of_intervals(self.fitted, result, self.answer)
        elif step == "sample":
            self.idata = result


def processor_time():
    """Of this process and of those that it has waited for."""
    return time.process_time() + sum(os.times()[2:4])


def serve(name, steps, cpu, pipe):
    """Sends each step's outcome as soon as it has one."""
    warnings.simplefilter("ignore")
    logging.disable(logging.CRITICAL)
    plt.switch_backend("agg")
    work = Steps(entries()[name])
    for step in steps:
        try:
            pipe.send(work.run(step, processor_time if cpu else time.perf_counter))
        except mle.Error as error:
            pipe.send(Outcome(status="refused", note=str(error)))
        except Exception as error:
            place = traceback.extract_tb(error.__traceback__)[-1]
            note = f"{Path(place.filename).name}:{place.lineno}: {error!r:.300}"
            pipe.send(Outcome(status="crashed", note=note))
