"""The average prediction at each level of a column, and the contrasts of those levels."""

from itertools import combinations

import numpy as np
import pandas as pd

from pm_mle.core.errors import ArgumentError, require_choice
from pm_mle.inference.posterior.points import with_posterior
from pm_mle.inference.prediction.columns import spelt
from pm_mle.inference.prediction.means import confidence_rows
from pm_mle.inference.prediction.questions import Question
from pm_mle.inference.wald import quantiles


def means(question: Question, column: str, scale: str) -> pd.DataFrame:
    """As for a prediction, the interval is symmetric on the link's scale."""
    require_choice("scale", scale, ["response", "link"])
    (covariate, levels), family = question.levels(column), question.family
    on_link = scale == "link" and not question.columns.parts.f_is_the_mean
    found = question.averages([question.varying(covariate, levels)], on_link=on_link)
    values, gradients, draws, drifts = (f.reshape(found.values.size, *f.shape[3:]) for f in found)
    table = question.wald(values, gradients, drifts[:, 1] > 0)
    table = table.drop(columns=["statistic", "p_value"])
    if (link := family.link) is not None and not on_link:
        df = table["df"].fillna(np.inf).to_numpy() if "df" in table else None
        with np.errstate(all="ignore"):
            linked = link.inverse(table["estimate"].to_numpy())
            errors = table["std_error"].to_numpy() / link.slope(linked)
            critical = quantiles(question.estimate, question.ci_prob, df)
            table.iloc[:, :4] = confidence_rows(family, linked, errors, critical).T
    table = with_posterior(table, draws, question.ci_prob)
    name = "probability" if family.predicts_probabilities else "mean"
    items = pd.Index(np.asarray(levels), name=column)
    return question.labelled(table, items, "mean predictor" if on_link else name, None)


def contrasts(
    question: Question, column: str, kind: str, pairs: str, adjust: str | None
) -> pd.DataFrame:
    """Each later level against the first, or against every earlier one."""
    require_choice("kind", kind, ["difference", "ratio", "odds_ratio"])
    require_choice("pairs", pairs, ["reference", "all"])
    if adjust is not None:
        require_choice("adjust", adjust, ["holm", "tukey"])
    if kind == "odds_ratio" and not question.family.predicts_probabilities:
        raise ArgumentError('This mean is not a probability, so it has no odds. Use kind="ratio".')
    covariate, levels = question.levels(column)
    if (count := len(levels)) < 2:
        raise ArgumentError(f"A contrast needs two values of {column!r}, and there is one.")
    if adjust == "tukey" and pairs != "all" and count > 2:
        raise ArgumentError(
            'Tukey\'s adjustment is for all pairs. Pass pairs="all", or adjust="holm".'
        )
    chosen = combinations(range(count), 2) if pairs == "all" else ((0, k) for k in range(1, count))
    places = np.array(list(chosen))[:, ::-1]
    found = question.averages([question.varying(covariate, levels)])
    table = question.compared(found, places, kind, adjust=adjust)
    names, sign = list(map(spelt, levels.tolist())), "-" if kind == "difference" else "/"
    items = pd.Index([f"{names[j]} {sign} {names[k]}" for j, k in places], name=column)
    table = question.labelled(table, items, kind.replace("_", " "), float(kind != "difference"))
    table.attrs |= {"adjust": adjust, "log": kind != "difference"}
    return table
