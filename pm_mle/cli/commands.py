"""The commands. Whatever else prints while they work goes to standard error."""

from collections.abc import Mapping
from dataclasses import replace
from importlib.metadata import version
from typing import TYPE_CHECKING, Annotated, Literal

from cyclopts import App, Parameter

import pm_mle as mle
from pm_mle.cli import analysis, sources, tables, values
from pm_mle.cli.messages import ExitCode, flag, tell, working
from pm_mle.cli.options import (
    Declaring,
    DeclaringOptions,
    Fitting,
    FittingOptions,
    ReadingOptions,
    Sampling,
    SamplingOptions,
    Showing,
    ShowingOptions,
)
from pm_mle.core.atomic import HTML, NETCDF
from pm_mle.tables.files.folder import scheduling
from pm_mle.tables.files.reading import Reading

if TYPE_CHECKING:
    pass

_HELP = """Maximum likelihood for a data file and a formula, or for a PyMC model.

For example:

```
pm-mle fit trial.csv 'cured ~ dose + sex' --family bernoulli --save fit.nc
pm-mle report trial.xlsx 'weight ~ age' --family gaussian -o report.html
pm-mle contrasts fit.nc sex --kind ratio
pm-mle predict fit.nc patients.csv
pm-mle invert curve.nc samples.csv --readings density --find conc
```

The exit code is 0 for success, 1 for a fit that did not converge, and 2 for bad input.
"""
_DECLARING, _FITTING, _SAMPLING = Declaring(), Fitting(), Sampling()
_SHOWING, _READING = Showing(), Reading()

app = App(
    name="pm-mle",
    help=_HELP,
    version=lambda: version("pm-mle"),
    result_action="return_value",
    default_parameter=Parameter(negative=(), show_default=False),
    suppress_keyboard_interrupt=False,
)


@app.command  # type: ignore[untyped-decorator,unused-ignore]
def fit(
    file: str,
    formula: str | None = None,
    /,
    *,
    by: tuple[str, ...] = (),
    output: Annotated[str | None, Parameter(alias="-o")] = None,
    posterior: bool = False,
    model: DeclaringOptions = _DECLARING,
    fitting: FittingOptions = _FITTING,
    sampling: SamplingOptions = _SAMPLING,
    showing: ShowingOptions = _SHOWING,
    reading: ReadingOptions = _READING,
) -> int:
    r"""Fit a model by maximum likelihood and print its summary.

    For example:

    ```
    pm-mle fit trial.csv 'cured ~ dose + C(site)' --family bernoulli
    pm-mle fit survey.csv 'rating ~ age' --family cumulative --levels low,mid,high
    pm-mle fit lung.csv 'time ~ age' --family weibull --censored '1 - status'
    pm-mle fit runs.xlsx 'rate ~ v * conc / (k + conc)' \
        --family gaussian --params v=200,k=0.1
    pm-mle fit plate.csv 'signal ~ top / (1 + dose / ec50)' \
        --family gaussian --params top,ec50 --by well
    pm-mle fit models/challenger.py --posterior
    ```

    The exit code is 0 for a converged fit, 1 for one that is not, and 2 for bad input. With --by
    it is 0 only if every level's fit converged.

    Parameters
    ----------
    file
        A text, Excel, OpenDocument, Parquet, Stata, SPSS or SAS file; - for standard input; a
        folder of Parquet files; or a Python file whose build() returns a pm.Model, which is run
        as code.
    formula
        For a data file: the response, ~, and the predictor, all in single quotes.
    by
        A column, to fit each of its levels by itself. Can be repeated.
    output
        With --by, a file for the table of estimates: .csv, .tsv or .json, each also with .gz, or
        .xlsx or .parquet. With -, the table is printed as CSV.
    posterior
        Also sample the posterior and compare it with the fit.
    """
    source = sources.data_source(file, may_be_folder=True)
    if by and (
        obstacle := analysis.obstacle_to_levels(
            source, fitting, showing, reading, posterior=posterior
        )
    ):
        raise mle.ArgumentError(f"--by does not go with {obstacle.cause}: {obstacle.reason}.")
    if output is not None and not by:
        raise mle.ArgumentError("--output applies only with --by. --save stores a single fit.")
    table = None if output == "-" else output
    sources.check_destinations(
        {"--save": (showing.save, NETCDF), "--output": (table, tables.endings(json=showing.json))},
        source,
    )
    analysis.check_numbers(fitting, sampling, showing)
    if posterior and (obstacle := analysis.obstacle_to_sampling(source, fitting, reading)):
        raise mle.ArgumentError(
            f"--posterior does not go with {obstacle.cause}: {obstacle.reason}."
        )
    for name in () if posterior else sources.given(sampling):
        raise mle.ArgumentError(f"{flag(name)} applies only with --posterior.")
    if columns := analysis.columns_by(by):
        with working():
            found = analysis.fitted(source, formula, model, fitting, reading, by=columns)
        return _finish_levels(found, showing, output)
    with working(), scheduling(fitting.scheduler):
        found = analysis.fitted(source, formula, model, fitting, reading, for_sampling=posterior)
        if posterior:
            found = analysis.sampled(found, sampling, fitting.seed)
        results = _results(found, showing)
        analysis.store(found, showing.save)
    return _finish(found, results)


@app.command  # type: ignore[untyped-decorator,unused-ignore]
def report(
    file: str,
    formula: str | None = None,
    /,
    *,
    output: Annotated[str, Parameter(alias="-o")] = "report.html",
    title: str | None = None,
    notes: Annotated[tuple[str, ...], Parameter(alias="--note")] = (),
    posterior: Annotated[bool, Parameter(negative="--no-posterior")] = True,
    code: Annotated[str | None, Parameter(name="--model")] = None,
    by: Annotated[tuple[str, ...], Parameter(show=False)] = (),
    model: DeclaringOptions = _DECLARING,
    fitting: FittingOptions = _FITTING,
    sampling: SamplingOptions = _SAMPLING,
    showing: ShowingOptions = _SHOWING,
    reading: ReadingOptions = _READING,
) -> int:
    """Fit a model, sample its posterior, and write both up in one HTML file.

    A linear formula gets weak priors unless --priors gives others. For example:

    ```
    pm-mle report trial.csv 'cured ~ dose' --family bernoulli -o trial.html
    pm-mle report models/challenger.py
    pm-mle report fit.nc --title 'Does the dose matter?'
    ```

    The exit code is 0 for a converged fit, 1 for one that is not, and 2 for bad input.

    Parameters
    ----------
    file
        A text, Excel, OpenDocument, Parquet, Stata, SPSS or SAS file; - for standard input; a
        folder of Parquet files; a Python file whose build() returns a pm.Model, which is run as
        code; or a fit from --save or mle.save, which is written up with any posterior that it has.
    formula
        For a data file: the response, ~, and the predictor, all in single quotes.
    output
        The HTML file to write. By default report.html.
    title
        The report's heading, such as the question that it answers.
    notes
        A paragraph of your own, to go under the heading. Can be repeated.
    posterior
        Whether the report has the posterior. By default it does.
    code
        For a saved fit that was not made from a formula, its Python file. It is run as code.
    """
    if by:
        raise mle.ArgumentError(
            "A report is of one fit, so --by is only for pm-mle fit. See --vary."
        )
    source = sources.data_source(file, may_be_folder=True)
    saved, program = sources.is_saved_fit(source), None if code is None else sources.existing(code)
    if program is not None and not saved:
        raise mle.ArgumentError("--model applies only to a saved fit.")
    sources.check_destinations(
        {"--output": (output, HTML), "--save": (showing.save, NETCDF)},
        source,
        *filter(None, [program]),
    )
    analysis.check_numbers(fitting, sampling, showing)
    obstacle = None if saved else analysis.obstacle_to_sampling(source, fitting, reading)
    samples = posterior and not saved and obstacle is None
    with working(), scheduling(None if saved else fitting.scheduler):
        if saved:
            groups = model, fitting, sampling, reading
            found = analysis.loaded(source, formula, program, *groups, posterior=posterior)
        else:
            found = analysis.fitted(source, formula, model, fitting, reading, for_sampling=samples)
        # The fit brings those so far to the report itself.
        known = len(found.notes)
        if samples:
            found = analysis.sampled_if_possible(found, sampling, fitting.seed)
        elif posterior and obstacle:
            found = found.noting(f"There is no posterior in the report: {obstacle.reason}.")
        # The comparison is slow for large data, and the report has it.
        results = _results(found if showing.json else replace(found, idata=None), showing)
        mle.report(
            found.fit,
            output,
            idata=found.idata,
            exponentiate=showing.exponentiate,
            title=title,
            notes=[*notes, *found.notes[known:]],
        )
        tell(f"Wrote the report to {output}.")
        analysis.store(found, showing.save)
    return _finish(found, results)


def _results(found: analysis.Analysis, showing: Showing) -> str:
    from pm_mle.cli.output import fit_json, fit_text

    return (fit_json if showing.json else fit_text)(found, showing)


def _finish(found: analysis.Analysis, results: str) -> int:
    print(results)
    return ExitCode.SUCCESS if found.fit.converged else ExitCode.NOT_CONVERGED


def _finish_levels(found: analysis.Analysis, showing: Showing, output: str | None) -> int:
    from pm_mle.cli.by_level import levels_json, levels_table, levels_text

    if output is None:
        print((levels_json if showing.json else levels_text)(found, showing))
    else:
        name = None if output == "-" else output
        form = tables.format_of(name, json=showing.json)
        tables.deliver(levels_table(found.fit, showing), name, form, "estimates")
        if count := sum(map(bool, found.fit.findings)):
            tell(f"Levels with findings: {count:,}. The table has their kinds.")
    return ExitCode.SUCCESS if found.fit.converged.all() else ExitCode.NOT_CONVERGED


@app.command  # type: ignore[untyped-decorator,unused-ignore]
def predict(
    file: str,
    data: str,
    /,
    *,
    output: Annotated[str | None, Parameter(alias="-o")] = None,
    json: bool = False,
    interval: Literal["confidence", "prediction"] = "confidence",
    ci_prob: float = 0.95,
    scale: Literal["response", "link"] = "response",
    quantile: float | None = None,
    random_effects: Annotated[bool, Parameter(negative="--no-random-effects")] = True,
    posterior: bool = False,
    model: str | None = None,
    reading: ReadingOptions = _READING,
) -> int:
    """Predict new rows from a saved fit, and print them as CSV.

    A response with levels has the probability of each, in a column of its own.

    For example:

    ```
    pm-mle predict fit.nc patients.xlsx --interval prediction -o predicted.csv
    ```

    Parameters
    ----------
    file
        A fit, from --save or mle.save.
    data
        A data file with the columns that the model needs, or - for standard input.
    output
        A file to write instead of printing: .csv, .tsv or .json, each also with .gz, or .xlsx or
        .parquet.
    json
        Give JSON instead of CSV.
    interval
        For the mean, by default, or for a new observation.
    ci_prob
        The level of the interval. By default 0.95.
    scale
        The mean or probability, by default, or the predictor.
    quantile
        Predict this quantile instead of the mean, such as 0.5 for a median time.
    random_effects
        With --no-random-effects they are zero, and the file needs no column of groups.
    posterior
        Add the posterior's mean, SD and interval, from the draws that were saved with the fit.
    model
        The Python file of a fit that was not made from a formula. It is run as code.
    """
    request = {"interval": interval, "ci_prob": ci_prob, "scale": scale, "quantile": quantile}
    request |= {"random_effects": random_effects, "posterior": posterior}
    analysis.check_level(ci_prob)
    return _tabulate(file, data, model, reading, output, request, json=json, inverse=False)


@app.command  # type: ignore[untyped-decorator,unused-ignore]
def invert(
    file: str,
    data: str,
    /,
    *,
    readings: str,
    find: str,
    replicates: float = 1,
    at: tuple[str, ...] = (),
    within: tuple[float, float] | None = None,
    ci_prob: float = 0.95,
    output: Annotated[str | None, Parameter(alias="-o")] = None,
    json: bool = False,
    model: str | None = None,
    reading: ReadingOptions = _READING,
) -> int:
    """Turn readings into values of a covariate by a saved curve, and print them as CSV.

    For example:

    ```
    pm-mle invert curve.nc samples.csv --readings density --find conc
    ```

    Parameters
    ----------
    file
        A fit, from --save or mle.save.
    data
        A data file, or - for standard input.
    readings
        Its column of readings, on the scale of the formula's left side.
    find
        The covariate to find.
    replicates
        How many measurements each reading is the mean of; by default 1. inf is for a known mean,
        as with an LD50.
    at
        One value for each other column that the model needs, as in sex=M.
    within
        The least and the greatest value to consider.
    ci_prob
        The level of the interval. By default 0.95.
    output
        A file to write instead of printing, as for predict.
    json
        Give JSON instead of CSV.
    model
        The Python file of a fit that was not made from a formula. It is run as code.
    """
    held = {
        name: text if (number := values.number(text)) is None else number
        for name, text in values.pairs("--at", map(values.composed, at), "sex=M").items()
    }
    request = {
        "readings": values.composed(readings),
        "column": values.composed(find),
        "replicates": replicates,
        "at": held,
        "within": within,
        "ci_prob": ci_prob,
    }
    analysis.check_level(ci_prob)
    return _tabulate(file, data, model, reading, output, request, json=json, inverse=True)


def _tabulate(
    file: str,
    data: str,
    model: str | None,
    reading: Reading,
    output: str | None,
    request: Mapping[str, object],
    *,
    json: bool,
    inverse: bool,
) -> int:
    """Apply a saved fit to a file's rows, and print or write the table."""
    saved, rows = sources.existing(file), sources.data_source(data)
    code = None if model is None else sources.existing(model)
    output = None if output == "-" else output
    destination = {"--output": (output, tables.endings(json=json))}
    sources.check_destinations(destination, saved, rows, *filter(None, [code]))
    form = tables.format_of(output, json=json)
    with working():
        from pm_mle.cli.prediction import inversions, predictions

        loaded = mle.load(saved, model=None if code is None else sources.model_from_code(code))
        work = inversions if inverse else predictions
        table = work(loaded, rows, reading, typed=form in tables.TYPED, **request)
    tables.deliver(table, output, form, "predictions")
    return ExitCode.SUCCESS
