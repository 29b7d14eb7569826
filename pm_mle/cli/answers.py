"""The commands that ask a saved fit for its means, contrasts and marginal effects."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Literal

from cyclopts import Parameter

import pm_mle as mle
from pm_mle.cli import analysis, sources, tables, values
from pm_mle.cli.messages import ExitCode, as_options, tell, working
from pm_mle.core.atomic import FIGURE, replacing, require_ending

if TYPE_CHECKING:
    import pandas as pd


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class Asking:
    """What the three commands share.

    Parameters
    ----------
    by
        A column, for an answer within each of its levels. Can be repeated.
    at
        COLUMN=VALUE, to set in every row; or several values, as in age=20,40, for an answer at
        each. Can be repeated.
    posterior
        Add the posterior's mean, SD and interval, from the draws that were saved with the fit.
    ci_prob
        The level of the intervals. By default 0.95.
    output
        A file to write instead of printing, as for predict.
    json
        Give JSON instead of CSV.
    plot
        Also draw a forest plot in this .png, .svg or .pdf file.
    model
        The Python file of a fit that was not made from a formula. It is run as code.
    """

    by: tuple[str, ...] = ()
    at: tuple[str, ...] = ()
    posterior: bool = False
    ci_prob: float = 0.95
    output: Annotated[str | None, Parameter(alias="-o")] = None
    json: bool = False
    plot: str | None = None
    model: str | None = None


_ASKING = Asking()


def means(
    file: str,
    column: str,
    /,
    *,
    scale: Literal["response", "link"] = "response",
    asking: Asking = _ASKING,
) -> int:
    """Give a saved fit's adjusted mean at each level of a column, as CSV.

    For example:

    ```
    pm-mle means fit.nc treatment --by sex --plot means.png
    ```

    Parameters
    ----------
    file
        A fit, from --save or mle.save.
    column
        The column that is set to each of its levels, in all the fitted rows.
    scale
        Average the mean or probability, by default, or the predictor.
    """
    return _answer(file, asking, "means", column=values.composed(column), scale=scale)


def contrasts(
    file: str,
    column: str,
    /,
    *,
    kind: Literal["difference", "ratio", "odds_ratio"] = "difference",
    pairs: Literal["reference", "all"] = "reference",
    adjust: Literal["holm", "tukey"] | None = None,
    asking: Asking = _ASKING,
) -> int:
    """Compare the adjusted means of a column's levels, as CSV.

    For example:

    ```
    pm-mle contrasts fit.nc treatment --pairs all --adjust tukey
    pm-mle contrasts fit.nc age --at age=40,60 --kind ratio
    ```

    Parameters
    ----------
    file
        A fit, from --save or mle.save.
    column
        The column whose levels are compared.
    kind
        How to compare two means. By default their difference.
    pairs
        Each level against the reference, by default, or all pairs.
    adjust
        Make the p-values and confidence intervals hold jointly.
    """
    column = values.composed(column)
    return _answer(file, asking, "contrasts", column=column, kind=kind, pairs=pairs, adjust=adjust)


def effects(file: str, /, *columns: str, asking: Asking = _ASKING) -> int:
    """Give each column's average marginal effect on a saved fit's mean, as CSV.

    For example:

    ```
    pm-mle effects fit.nc --by sex --posterior
    ```

    Parameters
    ----------
    file
        A fit, from --save or mle.save.
    columns
        The columns whose effects are wanted. By default all.
    """
    chosen = list(map(values.composed, columns)) or None
    return _answer(file, asking, "marginal_effects", columns=chosen)


def _answer(file: str, asking: Asking, method: str, **request: object) -> int:
    analysis.check_level(asking.ci_prob)
    at = values.lists("--at", map(values.composed, asking.at), "age=20,40")
    request["at"] = {name: own if len(own) > 1 else own[0] for name, own in at.items()}
    request |= {"by": analysis.columns_by(asking.by), "ci_prob": asking.ci_prob}
    saved = sources.existing(file)
    code = None if asking.model is None else sources.existing(asking.model)
    output = None if asking.output == "-" else asking.output
    destinations = {
        "--output": (output, tables.endings(json=asking.json)),
        "--plot": (asking.plot, FIGURE),
    }
    sources.check_destinations(destinations, saved, *filter(None, [code]))
    with working():
        fit = mle.load(saved, model=None if code is None else sources.model_from_code(code))
        request["idata"] = analysis.saved_draws(fit) if asking.posterior else None
        table = getattr(fit, method)(**request)
        tell(*(f"{finding.kind}: {as_options(finding.message)}" for finding in fit.findings))
        if asking.plot is not None:
            _draw(table, asking.plot)
    tables.deliver(_flat(table), output, tables.format_of(output, json=asking.json), method)
    return ExitCode.SUCCESS


def _draw(table: "pd.DataFrame", name: str) -> None:
    figure = mle.plot_estimates(table)
    with replacing(name) as draft:
        figure.savefig(draft, format=require_ending(name, FIGURE)[1:] or "png", dpi=192)
    tell(f"Drew the plot in {name}.")


def _flat(table: "pd.DataFrame") -> "pd.DataFrame":
    """With the labels as columns, whose names differ from the results' and from each other."""
    names: list[str] = []
    for name in map(str, table.index.names):
        while name in table or name in names:
            name += "_"
        names.append(name)
    return table.rename_axis(names).reset_index()
