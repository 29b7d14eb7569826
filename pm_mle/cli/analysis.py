"""The work that ``fit`` and ``report`` share: read, fit, sample and store."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import pm_mle as mle
from pm_mle.cli import families, sources, values
from pm_mle.cli.messages import as_options, flag, tell
from pm_mle.cli.options import Declaring, Fitting, Sampling, Showing
from pm_mle.core.errors import require_count
from pm_mle.core.limits import require_draws
from pm_mle.core.source import Source
from pm_mle.tables.files.folder import notes_on_codes, read_folder, with_order, without_codes
from pm_mle.tables.files.reading import Reading

if TYPE_CHECKING:
    import pymc as pm

    from pm_mle.core.arrays import Array
    from pm_mle.tables.files.sheet import Sheet

# The arguments of `fit` that name a column.
_BY_ROW = ("clusters", "freq_weights", "sampling_weights")


@dataclass(frozen=True)
class Analysis:
    """A fit or the fits of ``--by``, perhaps a posterior, and what the command assumed."""

    fit: Any
    notes: tuple[str, ...]
    idata: Any = None
    # For each row of a data file's table, its number in the file.
    rows: "Array | None" = None

    def noting(self, *notes: str) -> "Analysis":
        tell(*notes)
        return replace(self, notes=(*self.notes, *notes))


class Obstacle(NamedTuple):
    """What in a command rules out a posterior or ``--by``, and why."""

    cause: str
    reason: str


def obstacle_to_sampling(file: Path, fitting: Fitting, reading: Reading) -> Obstacle | None:
    if fitting.penalty:
        reason = "a penalised fit is not an MLE, which is what a posterior is compared with"
        return Obstacle("--penalty", reason)
    if fitting.reml:
        return Obstacle(
            "--reml", "a REML fit is not an MLE, which is what a posterior is compared with"
        )
    if fitting.sampling_weights is not None:
        reason = "a sum with sampling weights is not the likelihood of any data"
        return Obstacle("--sampling-weights", reason)
    if sources.is_partitioned(file, fitting.scheduler, reading):
        return Obstacle("a folder or --scheduler", "sampling needs all the rows in memory")
    return None


def columns_by(given: Sequence[str]) -> list[str]:
    names = [values.composed(name.strip("`")) for name in values.items(given)]
    if not all(names) or len(set(names)) < len(names):
        raise mle.ArgumentError("--by takes the names of columns, each once, as in plate,well.")
    return names


def obstacle_to_levels(
    file: Path, fitting: Fitting, showing: Showing, reading: Reading, *, posterior: bool
) -> Obstacle | None:
    if posterior:
        return Obstacle("--posterior", "a posterior belongs to one fit. See --vary")
    if showing.save is not None:
        return Obstacle("--save", "a saved file holds one fit. -o writes the table of estimates")
    if sources.is_partitioned(file, fitting.scheduler, reading):
        return Obstacle("a folder or --scheduler", "the levels need all the rows in memory")
    return None


def check_numbers(fitting: Fitting, sampling: Sampling, showing: Showing) -> None:
    require_count("--seed", fitting.seed, least=0)
    for name in {"starts", "max_iter"} & set(sources.given(fitting)):
        require_count(flag(name), getattr(fitting, name))
    require_draws("--chains", sampling.chains)
    require_draws("--draws", sampling.draws, sampling.chains)
    check_level(showing.ci_prob)


def check_level(ci_prob: float) -> None:
    if not 0 < ci_prob < 1:
        raise mle.ArgumentError(f"--ci-prob must be between 0 and 1, as 0.95 is, not {ci_prob:g}.")


def fitted(
    file: Path,
    formula: str | None,
    model: Declaring,
    fitting: Fitting,
    reading: Reading,
    *,
    for_sampling: bool = False,
    by: Sequence[str] = (),
) -> Analysis:
    sources.check_declaration(file, formula, model, reading)
    weak = for_sampling and formula is not None and not model.params and not model.priors
    model = replace(model, priors=("weak",)) if weak else model
    found = _fitted(file, formula, model, fitting, reading, by).noting(
        *[sources.WEAK_PRIORS] * weak
    )
    if by:
        return found
    # A scheduler's address changes no result, and is no business of a reader's.
    command = sources.command_of(file, formula, model, replace(fitting, scheduler=None), reading)
    source = Source(sources.name_of(file), command, found.notes)
    return replace(found, fit=replace(found.fit, _source=source))


def loaded(
    file: Path, formula: str | None, code: Path | None, *groups: object, posterior: bool
) -> Analysis:
    """A saved fit. ``groups`` are the options that would have made it."""
    from pm_mle.result import saved_of, source_of

    given = [flag(name) for options in groups for name in sources.given(options)]
    for extra in ["a formula"] * (formula is not None) + given:
        raise mle.ArgumentError(f"{str(file)!r} is a fit already, so {extra} does not apply.")
    fit = mle.load(file, model=None if code is None else sources.model_from_code(code))
    saved = saved_of(fit)
    assert saved is not None
    if not posterior:
        saved = replace(saved, posterior=None, comparison=None, recomputed=False)
    elif saved.posterior is None:
        tell("The fit was saved without a posterior, so the report has none.")
    compared = None if saved.comparison is None else saved.posterior
    return Analysis(replace(fit, _saved=saved), source_of(fit).notes, compared)


def _fitted(
    file: Path,
    formula: str | None,
    model: Declaring,
    fitting: Fitting,
    reading: Reading,
    by: Sequence[str],
) -> Analysis:
    arguments = _fit_arguments(fitting)
    partitioned = sources.is_partitioned(file, fitting.scheduler, reading)
    with warnings.catch_warnings():
        # The summary shows the findings.
        warnings.simplefilter("ignore", mle.FitWarning)
        if formula is None:
            return Analysis(_fit(sources.model_from_code(file), by, arguments), ())
        if partitioned:
            return _fitted_in_parts(file, formula, model, reading, arguments)
        mentions = sources.mentions_of(formula, model, [*_columns_named(arguments), *by])
        with sources.data_file(file, reading, mentions) as sheet:
            model = families.with_response_of(formula, model, sheet)
            fit = _fit(
                sources.model_from_formula(formula, sheet, sheet.names, model), by, arguments
            )
    sheet.refuse_totals(known=_rows_named(fit, sheet))
    return Analysis(fit, (), rows=sheet.index.to_numpy()).noting(*sheet.notes)


def _fit(model: "pm.Model", by: Sequence[str], arguments: dict[str, Any]) -> "mle.Fit | mle.Fits":
    if not by:
        return mle.fit(model, **arguments)
    fits = mle.fit_each(model, by=list(by), **arguments)
    if not fits:
        level, (finding,) = next(iter(fits.findings.items()))
        raise mle.DataError(f"No level could be fitted. For {level!r}: {finding.message}")
    return fits


def _rows_named(fit: "mle.Fit | mle.Fits", sheet: "Sheet") -> set[int]:
    """The positions of the rows that findings name."""
    from pm_mle.each import rows_of

    if not isinstance(fit, mle.Fits):
        return {row for finding in fit.findings for row in finding.rows}
    return {
        sheet.index.get_loc(rows_of(fit, level).index[row])
        for level, findings in fit.findings.items()
        for finding in findings
        for row in finding.rows
    }


def _fitted_in_parts(
    file: Path, formula: str, model: Declaring, reading: Reading, arguments: dict[str, Any]
) -> Analysis:
    frame = read_folder(file)
    names, clean = list(frame.columns), without_codes(frame, reading)
    families.family_of(model)
    if levels := families.levels_of(formula, model, names):
        clean = with_order(clean, families.response_of(formula), levels)
    fit = mle.fit(sources.model_from_formula(formula, clean, names, model), **arguments)
    used = {*sources.columns_used(fit), *_columns_named(arguments)} & set(names)
    return Analysis(fit, ()).noting(*notes_on_codes(frame, used, reading))


def _columns_named(arguments: dict[str, Any]) -> list[str]:
    return [arguments[name] for name in _BY_ROW if arguments[name]]


def _fit_arguments(fitting: Fitting) -> dict[str, Any]:
    penalty, latent = values.items(fitting.penalty), values.items(fitting.latent)
    potentials: Any = next(iter(fitting.potentials), None)
    if len(fitting.potentials) > 1 or "=" in (potentials or ""):
        potentials = values.pairs("--potentials", fitting.potentials, "penalty=prior")
    return {
        "fixed": values.numbers("--fixed", fitting.fixed),
        "initvals": values.numbers("--initvals", fitting.initvals),
        "penalty": penalty[0] if len(penalty) == 1 else penalty or None,
        "cov_type": fitting.cov_type,
        **{name: (text := getattr(fitting, name)) and values.composed(text) for name in _BY_ROW},
        "starts": fitting.starts,
        "max_iter": fitting.max_iter,
        "potentials": potentials,
        "latent": [] if latent == ["none"] else latent or None,
        "quadrature_points": fitting.quadrature_points,
        "reml": fitting.reml,
        "random_seed": fitting.seed,
    }


def sampled(analysis: Analysis, sampling: Sampling, seed: int) -> Analysis:
    idata = mle.sample(
        analysis.fit,
        draws=sampling.draws,
        chains=sampling.chains,
        method=sampling.sampler,
        random_seed=seed,
    )
    return replace(analysis, idata=idata)


def sampled_if_possible(analysis: Analysis, sampling: Sampling, seed: int) -> Analysis:
    """A report is worth having without a posterior, if it says why there is none."""
    try:
        return sampled(analysis, sampling, seed)
    except mle.ModelError as error:
        return analysis.noting(f"There is no posterior in the report. {as_options(str(error))}")


def store(analysis: Analysis, path: str | None) -> None:
    if path is not None:
        mle.save(analysis.fit, path, idata=analysis.idata)
        tell(f"Saved the fit in {path}.")


def saved_draws(fit: "mle.Fit") -> Any:
    if (idata := fit.idata) is None:
        raise mle.ArgumentError(
            "--posterior needs draws, and none were saved with this fit. Fit it again with "
            "--posterior and --save."
        )
    return idata
