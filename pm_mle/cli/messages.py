"""What the command says on standard error, and its exit codes."""

import re
import sys
from enum import IntEnum

from pm_mle.core.text import printable

_ARGUMENTS = (
    "ci_prob clusters cov_type fixed initvals interval latent link max_iter model offset params "
    "penalty potentials priors quadrature_points scale sigma starts success trials weights"
)
_ARGUMENT = re.compile(rf"(?<![\w(])({_ARGUMENTS.replace(' ', '|')})=(?!=)(?=(.?))")


class ExitCode(IntEnum):
    """The last two are what a shell reports for the signals."""

    SUCCESS = 0
    NOT_CONVERGED = 1
    BAD_INPUT = 2
    FAULT = 3
    INTERRUPTED = 130
    CLOSED_PIPE = 141


def tell(*sentences: str) -> None:
    for sentence in sentences:
        print(printable(sentence), file=sys.stderr, flush=True)


def flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def as_options(message: str) -> str:
    """A message of the library, with ``success=`` and its like spelt as options."""
    message = re.sub(r"\blatent=\[\]", "--latent none", message)
    return _ARGUMENT.sub(lambda found: flag(found[1]) + " " * (found[2] not in " .,:;)"), message)
