"""From the files and options of a command to a PyMC model."""

import os
import runpy
import shlex
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pm_mle as mle
from pm_mle.cli import families, values
from pm_mle.cli.messages import flag
from pm_mle.cli.options import Declaring
from pm_mle.core.atomic import NETCDF, as_path, require_ending, require_writable
from pm_mle.core.progress import Stage, paused
from pm_mle.tables.files.folder import PARQUET
from pm_mle.tables.files.reading import Reading
from pm_mle.tables.files.source import STANDARD_INPUT

if TYPE_CHECKING:
    from pm_mle.tables.files.sheet import Sheet

WEAK_PRIORS = (
    "No priors were given, so the posterior uses weak ones, scaled to the data. They have no part "
    "in the maximum likelihood estimates; --priors sets others."
)


def existing(name: str, *, may_be_folder: bool = False) -> Path:
    path = as_path(name)
    if not os.path.exists(path):
        raise mle.ArgumentError(f"There is no file {name!r}.")
    if path.is_dir() and not may_be_folder:
        raise mle.ArgumentError(f"{name!r} is a folder, not a file.")
    # Path drops the dot from ./-, which is how a file of that name is told from standard input.
    return path.absolute() if path == STANDARD_INPUT else path


def data_source(name: str, *, may_be_folder: bool = False) -> Path:
    return STANDARD_INPUT if name == "-" else existing(name, may_be_folder=may_be_folder)


def check_destinations(
    outputs: Mapping[str, tuple[str | None, Sequence[str]]], *inputs: Path
) -> None:
    """Refuse, before any slow work, a file that cannot be written or that must not be.

    ``outputs`` has, for each option, the name that it was given and the endings that suit it.
    """
    taken: dict[Path, str] = {}
    files = [Path("/dev/stdin") if source == STANDARD_INPUT else source for source in inputs]
    for option, (name, endings) in outputs.items():
        if name is None:
            continue
        if name == "-":
            raise mle.ArgumentError(f"{option} needs the name of a file, and cannot print.")
        path = require_writable(name)
        if path.exists() and any(file.exists() and path.samefile(file) for file in files):
            raise mle.ArgumentError(f"{option} would overwrite the input {name!r}.")
        if path in taken:
            raise mle.ArgumentError(f"{taken[path]} and {option} both name {name!r}.")
        taken[path] = option
        require_ending(name, endings)


def given(options: Any) -> list[str]:
    """The names of the options in a group that differ from their defaults."""
    defaults = asdict(type(options)())
    return [name for name, value in asdict(options).items() if value != defaults[name]]


def name_of(file: Path) -> str:
    return "standard input" if file == STANDARD_INPUT else Path(os.path.abspath(file)).name


def command_of(file: Path, formula: str | None, *groups: Any) -> str:
    """The command that gives a fit again, from the folder of its file."""
    words = [
        "pm-mle",
        "fit",
        "-" if file == STANDARD_INPUT else name_of(file),
        *filter(None, [formula]),
    ]
    for options in groups:
        for name in given(options):
            value = getattr(options, name)
            for each in value if isinstance(value, tuple) else [value]:
                words += [flag(name)] if each is True else [flag(name), str(each)]
    return shlex.join(words)


def is_saved_fit(file: Path) -> bool:
    import h5py

    # A pipe is no file, and could be read only once.
    readable = file != STANDARD_INPUT and file.is_file() and os.access(file, os.R_OK)
    return readable and (file.suffix.lower() in NETCDF or bool(h5py.is_hdf5(file)))


def model_from_code(file: Path) -> Any:
    if file.suffix != ".py":
        raise mle.ArgumentError(
            f"{str(file)!r} must be a Python file whose build() returns a pm.Model."
        )
    # As when Python runs the file, so that it can import its neighbours.
    sys.path.insert(0, str(file.resolve().parent))
    try:
        build = runpy.run_path(str(file)).get("build")
        model = build() if callable(build) else None
    except mle.Error:
        raise
    except (Exception, SystemExit) as error:
        raise mle.ModelError(
            f"{str(file)!r} failed with {type(error).__name__}: {error}"
        ) from error
    if model is None:
        raise mle.ModelError(
            f"{str(file)!r} must define a function build() that returns a pm.Model."
        )
    from pm_mle.builders.bambi import from_bambi

    return from_bambi(model)


@contextmanager
def data_file(file: Path, reading: Reading, mentions: str) -> Iterator["Sheet"]:
    """A file's table, with advice added to an error that may come from how it was read."""
    from pm_mle.tables.files.sheet import read_file

    # Someone may be typing the rows.
    with paused() if file == STANDARD_INPUT else Stage("reading the data"):
        sheet = read_file(file, reading, mentions)
    try:
        yield sheet
    except (mle.DataError, mle.FormulaError) as error:
        if not (advice := sheet.advice(str(error))):
            raise
        raise type(error)(f"{error} {advice}") from error


def check_declaration(file: Path, formula: str | None, model: Declaring, reading: Reading) -> None:
    """Refuse options that do not go together, so that none is ignored."""
    if file.suffix == ".py":
        extra = ["a formula"] * (formula is not None) + [
            flag(name) for name in (*given(model), *given(reading))
        ]
        if extra:
            raise mle.ArgumentError(
                f"{str(file)!r} declares its own model and data, so {extra[0]} does not apply."
            )
        return
    if formula is None and is_saved_fit(file):
        raise mle.ArgumentError(
            f"{str(file)!r} is a fit already. pm-mle report, predict and invert take one."
        )
    if formula is None:
        raise mle.ArgumentError(
            "A data file needs a formula after it, in quotes, as in 'y ~ x'. A model needs a "
            "Python file whose build() returns a pm.Model."
        )
    if model.family is None:
        raise mle.ArgumentError(
            f"A formula needs --family, the distribution of its response. {families.choices()}"
        )


def is_partitioned(file: Path, scheduler: str | None, reading: Reading) -> bool:
    """Whether the data are to be read as a Dask frame. Refuses options that would be ignored."""
    if not file.is_dir() and (scheduler is None or file.suffix == ".py"):
        return False
    if not file.is_dir() and file.suffix.lower() not in PARQUET:
        raise mle.ArgumentError(f"--scheduler is for Parquet data, and {str(file)!r} is not that.")
    for name in sorted(set(given(reading)) - {"missing"}):
        raise mle.ArgumentError(
            f"{flag(name)} does not apply to a folder or with --scheduler, where each column is "
            "taken as Parquet has it."
        )
    return True


def mentions_of(formula: str, model: Declaring, others: Iterable[str]) -> str:
    """The text in which a command names the columns that it needs."""
    own = families.own_texts(replace(model, success=None)).values()
    texts = [formula, model.offset, model.censored, *own, *_vary(model).values(), *others]
    return " ".join(filter(None, texts))


def columns_used(fit: Any) -> list[str]:
    """The names of the columns from which a fit's model reads its data."""
    from pm_mle.result import estimate_of

    roles = estimate_of(fit).problem.roles
    return list(
        roles.recipe.rows.columns if roles.recipe else (v.name for v in roles.model.data_vars)
    )


def model_from_formula(formula: str, data: Any, names: list[str], model: Declaring) -> Any:
    assert model.family is not None
    arguments: dict[str, Any] = families.arguments_of(model, names)
    params = {
        name: values.distribution("--params", text)
        if values.number(text) is None
        else values.number(text)
        for name, text in values.pairs("--params", model.params, "k=0.1", default="1").items()
    }
    arguments |= {"params": params or None, "priors": _priors(model.priors)}
    if vary := _vary(model):
        arguments["vary"] = vary
    return mle.regression(values.composed(formula), data, family=model.family, **arguments)


def _vary(model: Declaring) -> dict[str, str]:
    named = values.pairs("--vary", model.vary, "ec50=compound")
    return {
        name: values.composed(by if by.startswith("~") else by.strip("`"))
        for name, by in named.items()
    }


def _priors(priors: tuple[str, ...]) -> Any:
    if priors in ((), ("flat",), ("weak",)):
        return priors[0] if priors else "flat"
    named = values.pairs("--priors", priors, "'age=Normal(0, 1)', or else flat or weak alone")
    return {label: values.distribution("--priors", text) for label, text in named.items()}
