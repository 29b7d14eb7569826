"""The ``pm-mle`` command. PyMC is imported only once there is work to do."""

import runpy
import sys
import warnings
from contextlib import redirect_stdout
from importlib.metadata import version
from pathlib import Path
from typing import Annotated, Any, Literal

from cyclopts import App, CycloptsError, Parameter

import pm_mle as mle
from pm_mle.core.text import printable

_NOT_CONVERGED = 1
_BAD_INPUT = 2

app = App(
    name="pm-mle",
    help="Maximum likelihood for PyMC models.",
    version=lambda: version("pm-mle"),
    result_action="return_value",
)


@app.command  # type: ignore[untyped-decorator,unused-ignore]
def fit(
    file: Path,
    /,
    *,
    posterior: Annotated[bool, Parameter(negative="")] = False,
    potentials: Literal["likelihood", "prior"] | None = None,
    seed: int = 0,
) -> int:
    """Fit a model by maximum likelihood and print its summary.

    Example: `pm-mle fit models/challenger.py --posterior`

    The exit code is 0 for a converged fit, 1 for one that is not, and 2 for bad input.

    Parameters
    ----------
    file
        A Python file whose build() returns a pm.Model. It is run as code.
    posterior
        Also sample the posterior and compare it with the fit.
    potentials
        What the model's Potentials belong to.
    seed
        The seed for restarts and for sampling.
    """
    from pm_mle.reporting.text import comparison_text

    if seed < 0:
        raise mle.ArgumentError("--seed must not be negative.")
    with warnings.catch_warnings():
        # The summary shows the findings.
        warnings.simplefilter("ignore", mle.FitWarning)
        fitted = mle.fit(_load(file), potentials=potentials, random_seed=seed)
    print(fitted, flush=True)
    if posterior:
        with redirect_stdout(sys.stderr):
            idata = mle.sample(fitted, random_seed=seed, progressbar=sys.stderr.isatty())
        print(f"\n{comparison_text(mle.compare_posterior(fitted, idata))}")
    return 0 if fitted.converged else _NOT_CONVERGED


def _load(file: Path) -> Any:
    if not file.is_file():
        raise mle.ArgumentError(f"There is no file {str(file)!r}.")
    if file.suffix != ".py":
        raise mle.ArgumentError(
            f"{str(file)!r} must be a Python file whose build() returns a pm.Model."
        )
    # As when Python runs the file, so that it can import its neighbours.
    sys.path.insert(0, str(file.resolve().parent))
    try:
        with redirect_stdout(sys.stderr):
            build = runpy.run_path(str(file)).get("build")
            model = build() if callable(build) else None
    except mle.Error:
        raise
    except Exception as error:
        raise mle.ModelError(
            f"{str(file)!r} failed with {type(error).__name__}: {error}"
        ) from error
    if model is None:
        raise mle.ModelError(
            f"{str(file)!r} must define a function build() that returns a pm.Model."
        )
    return model


def main(arguments: list[str] | None = None) -> int:
    """Run the command line, and return its exit code."""
    try:
        return int(app(arguments, exit_on_error=False) or 0)
    except CycloptsError:
        return _BAD_INPUT
    except mle.Error as error:
        print(f"pm-mle: {printable(error)}", file=sys.stderr)
        return _BAD_INPUT
