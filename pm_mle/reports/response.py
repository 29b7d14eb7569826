"""What a model predicts, in the data's own names."""

import re
from collections.abc import Hashable
from dataclasses import dataclass
from itertools import accumulate, takewhile

from pm_mle.display.words import link_name
from pm_mle.estimation.estimate import Estimate
from pm_mle.inference.prediction.columns import spelt
from pm_mle.model.prediction import Expressions
from pm_mle.plots.levels import response_name
from pm_mle.plots.rows import censoring_of

# A name in backticks, or any other character.
_PIECE = re.compile(r"`[^`]*`|.", re.DOTALL)


@dataclass(frozen=True)
class Response:
    """The words for a fit's mean."""

    name: str
    # As in "the probability that survived = yes".
    mean: str
    is_probability: bool
    is_ordinal: bool
    # What exp(θ) multiplies, as in "the odds that survived = yes"; empty if it is no ratio.
    multiplied: str
    link: str

    def subject(self, outcome: Hashable) -> str:
        return (
            self.mean if outcome is None else f"the probability that {self.name} = {spelt(outcome)}"
        )


def _left_side(formula: str) -> str:
    """The response as it is read aloud: no backticks, and of cbind(a, b) the successes alone."""
    text = "".join(takewhile("~".__ne__, _PIECE.findall(formula))).strip()
    if text.startswith("cbind("):
        pieces = _PIECE.findall(text.removeprefix("cbind("))
        depths = accumulate((piece == "(") - (piece == ")") for piece in pieces)
        ends = (k for k, depth in enumerate(depths) if depth == 0 and pieces[k] == ",")
        text = "".join(pieces[: next(ends, -1)])
    return text.replace("`", "").strip()


def response_of(estimate: Estimate, notes: list[str]) -> Response:
    """``notes`` are the overview's, which name the level that counts as a success."""
    problem = estimate.on_sample.problem
    rows, recipe = problem.row_model, problem.roles.recipe
    family, name = Expressions(problem, with_effects=True).family, response_name(problem)
    if recipe is not None and "~" in recipe.description:
        name = _left_side(recipe.description)
    link = link_name(rows.match, family) if rows.match else ""
    mean, odds = f"the mean of {name}", ""
    if family.counts is not None:
        named = (re.fullmatch(r"Success: (.*), in [\d,]+ of [\d,]+ rows", note) for note in notes)
        event = f"that {next((each[1] for each in named if each), f'{name} = 1')}"
        if (family.counts != 1).any():
            event = f"of {name} in one trial"
        mean, odds = f"the probability {event}", f"the odds {event}"
    elif family.has_levels:
        odds = f"the odds of a higher {name}" * family.ordered
    elif censoring_of(problem).any():
        mean = f"the uncensored mean of {name}"
    # A formula for an auxiliary parameter may move the mean as well.
    others = () if family.has_levels else rows.predictors[family.locations :]
    alone = all(len(predictor.columns) <= 1 for predictor in others)
    multiplied = {"logit": odds, "log": mean}.get(link, "") if alone else ""
    is_probability = family.counts is not None or family.has_levels
    return Response(
        name, mean, is_probability, family.has_levels and family.ordered, multiplied, link
    )
