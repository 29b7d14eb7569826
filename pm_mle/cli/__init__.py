"""The ``pm-mle`` command. PyMC is imported only once there is work to do."""

import os
import sys
import traceback
import warnings
from contextlib import suppress

from cyclopts import CycloptsError

import pm_mle as mle
from pm_mle.cli import answers
from pm_mle.cli.commands import app
from pm_mle.cli.messages import ExitCode, as_options, tell

for _command in (answers.means, answers.contrasts, answers.effects):
    app.command(_command)


def main(arguments: list[str] | None = None) -> int:
    """Run the command line, and return its exit code."""
    for stream in (sys.stdout, sys.stderr):
        # σ and χ² should not stop a run on a terminal that lacks them.
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(errors="backslashreplace")
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: tell(f"Warning: {message}")
            code = app(arguments, exit_on_error=False, print_error=False)
        sys.stdout.flush()
        return int(code or ExitCode.SUCCESS)
    except CycloptsError as error:
        tell(f"pm-mle: {' '.join(str(error).split())} See --help.")
    except mle.Error as error:
        tell(f"pm-mle: {as_options(str(error))}")
    except MemoryError:
        tell("pm-mle: There is not enough memory for this model and these data.")
    except OSError as error:
        # Otherwise Python complains again when it flushes the stream on its way out.
        with suppress(OSError):
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if isinstance(error, BrokenPipeError):
            return ExitCode.CLOSED_PIPE
        tell(f"pm-mle: {error}")
    except KeyboardInterrupt:
        return ExitCode.INTERRUPTED
    except Exception:
        # Python's own code for a crash is that of a fit which did not converge.
        traceback.print_exc()
        return ExitCode.FAULT
    return ExitCode.BAD_INPUT
