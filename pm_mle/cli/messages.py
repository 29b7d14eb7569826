"""What the command says on standard error, and its exit codes."""

import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from enum import IntEnum

from pm_mle.cli.options import AUXILIARY
from pm_mle.core.progress import Stage, paused
from pm_mle.core.text import printable

_ARGUMENTS = (
    "censored ci_prob clusters cov_type family fixed freq_weights initvals interval latent link "
    "max_iter model offset params penalty potentials priors quadrature_points quantile reml "
    "sampling_weights scale starts success trials vary weights at replicates within by adjust kind "
    "pairs"
)
_ARGUMENT = re.compile(rf"(?<![\w(])({'|'.join([*_ARGUMENTS.split(), *AUXILIARY])})=(?!=)(?=(.?))")
# Advice for Python, and what takes its place here.
_REWORDED = {
    r"\blatent=\[\]": "--latent none",
    r"Give it with pd\.Categorical\(.*ordered=True\)": "List them all, with commas, in --levels",
    r"\breplicates=None": "--replicates inf",
    r"\bwithin=\(low, high\)": "--within LOW HIGH",
    r"\bat=\{'(.+)': \.\.\.\}": r"--at '\1=VALUE'",
    r"\bat=\{'([^{}]+)': \[\.\.\.\]\}": r"--at '\1=VALUE,VALUE'",
    r"^at\[('[^\]]+')\]": r"--at \1",
    r"^(at|by) (?=names|has)": r"--\1 ",
    r"\bfrom marginal_effects\b": "from pm-mle effects",
    r"the weights= of mle\.gaussian": "--weights",
    r"(?<![\w'`])(freq|sampling)_weights\b(?!=)": r"--\1-weights",
}


class ExitCode(IntEnum):
    """The last two are what a shell reports for the signals."""

    SUCCESS = 0
    NOT_CONVERGED = 1
    BAD_INPUT = 2
    FAULT = 3
    INTERRUPTED = 130
    CLOSED_PIPE = 141


def tell(*sentences: str) -> None:
    with paused():
        for sentence in sentences:
            print(printable(sentence), file=sys.stderr, flush=True)


@contextmanager
def working() -> Iterator[None]:
    """Show the progress of a command's steps as one, and keep standard output for its results."""
    with redirect_stdout(sys.stderr), Stage(""):
        yield


def flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def as_options(message: str) -> str:
    """A message of the library, with ``success=`` and its like spelt as options."""
    for pattern, words in _REWORDED.items():
        message = re.sub(pattern, words, message)
    return _ARGUMENT.sub(lambda found: flag(found[1]) + " " * (found[2] not in " .,:;)"), message)
