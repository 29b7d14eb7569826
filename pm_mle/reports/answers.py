"""The answer that a report opens with: each column's effect, in words."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from pm_mle.core.progress import staged
from pm_mle.inference.prediction.columns import spelt
from pm_mle.plots.numerals import span, typographic
from pm_mle.reports import statements, tables
from pm_mle.reports.comparisons import Comparer, Comparison, Effect, Pair
from pm_mle.reports.evidence import LEVEL, Evidence
from pm_mle.reports.parameters import estimated, in_words
from pm_mle.reports.response import Response, response_of
from pm_mle.reports.statements import Answer, Estimated, Statement
from pm_mle.reports.tables import Table
from pm_mle.result import estimate_of, has_model

# The most comparisons that are put in words under one heading, and the most names in a list.
_MAX_SENTENCES, _MAX_NAMED = 8, 6
_PART = "The effects in words"
# A difference's interval is symmetric, so near zero it may disagree with its coefficient's.
_BORDERLINE = {
    True: " This is borderline: the coefficient's interval, which is more exact, excludes zero.",
    False: " This is borderline: the coefficient's interval, which is more exact, includes zero.",
}


@dataclass
class Answers:
    """The answers, the comparisons that are too many for sentences, and how to read them."""

    parts: list[Answer] = field(default_factory=list)
    tables: list[Table] = field(default_factory=list)
    key: str = ""


@staged("effects")
def answers(found: Evidence, *, exponentiate: bool) -> Answers:
    if not found.supports_answers:
        found.omissions[_PART] = "The checks found a fault that would make them misleading."
        return Answers()
    made, parameters = Answers(), estimated(found)
    effects = found.attempt(_PART, partial(_effects, found)) if has_model(found.fit) else None
    quoted: set[str] = set()
    for effect in effects or ():
        response = response_of(estimate_of(found.fit), found.overview.notes)
        own = _coefficients(effect)
        # Ratios are the custom under a log link, and the only summary of an ordinal response.
        wanted = exponentiate or response.link == "log" or response.is_ordinal
        every = bool(wanted and response.multiplied and len(own) <= _MAX_SENTENCES)
        endless = [pair for pair, label in own.items() if np.isinf(parameters[label].value)]
        ratios = list(own) if every else endless[:_MAX_SENTENCES]
        quoted.update(own[pair] for pair in ratios)
        coefficients = {pair: parameters[label] for pair, label in own.items()}
        made.parts.append(_answer(found, response, effect, coefficients, ratios))
        made.parts[-1].points.extend(_steps(effect, parameters))
        if len(effect.comparisons) > _MAX_SENTENCES:
            made.tables.append(_table(response, effect))
    listed = in_words(found, parameters, quoted, has_terms=any(e.terms for e in effects or ()))
    made.parts = [*listed, *made.parts] if found.is_curve else [*made.parts, *listed]
    made.key = _key(found, has_effects=bool(effects)) if made.parts else ""
    return made


def _answer(
    found: Evidence,
    response: Response,
    effect: Effect,
    coefficients: dict[Pair, Estimated],
    ratios: list[Pair],
) -> Answer:
    """``ratios`` are the comparisons whose coefficient is quoted too."""
    lead, said = _lead(found, response, effect), effect.comparisons
    if len(said) > _MAX_SENTENCES:
        tally, said = _extremes(effect)
        lead = f"{lead} {tally}".strip()
    ratio = partial(_ratio, found, response, effect)
    alongside = [each.values for each in said if each.outcome is None]
    points = [[ratio(p, coefficients[p], alone=True)] for p in ratios if p not in alongside]
    for each in said:
        point = [_sentence(response, effect, each)]
        if each.outcome is None and (own := coefficients.get(each.values)):
            change = Estimated.of(each.row)
            if change.has_interval and own.has_interval and bool(change.side) != bool(own.side):
                point = [replace(point[0], remark=_BORDERLINE[bool(own.side)])]
            if each.values in ratios:
                # A slope that is not determined has not said how large its step is.
                point.append(ratio(each.values, own, alone=not np.isfinite(change.value)))
        points.append(point)
    return Answer(effect.column, lead, points)


def _steps(effect: Effect, parameters: dict[str, Estimated]) -> Iterator[list[Statement]]:
    """The coefficients of terms such as I(x == 0), which the chosen values may all have missed."""
    if effect.levels or all(each.row.estimate for each in effect.comparisons):
        return
    for label in effect.labels[:_MAX_SENTENCES]:
        endless = bool(np.isinf(parameters[label].value))
        yield [statements.level(f"The coefficient {label} is ", parameters[label], endless=endless)]


def _effects(found: Evidence) -> list[Effect]:
    comparer = Comparer(found)
    if len(comparer.covariates) > len(comparer.chosen):
        found.omissions["The effects of other columns"] = (
            f"The first {len(comparer.chosen)} of {len(comparer.covariates):,} are in words. "
            "fit.marginal_effects() has them all."
        )
    made = (
        found.attempt(f"The effect of {each.label}", partial(comparer.effect, each))
        for each in comparer.chosen
    )
    return [effect for effect in made if effect]


def _joined(names: Sequence[str]) -> str:
    if len(names) > _MAX_NAMED:
        names = [*names[: _MAX_NAMED - 1], f"{len(names) - _MAX_NAMED + 1:,} other columns"]
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


def _value(value: object) -> str:
    return typographic(spelt(value)) if isinstance(value, int | float) else spelt(value)


def _lead(found: Evidence, response: Response, effect: Effect) -> str:
    sentences = []
    if effect.within and not effect.terms:
        sentences.append(f"This is given at each of some values of {_joined(effect.within)}.")
    elif effect.partners and effect.terms:
        start = f"The model lets this effect depend on {_joined(effect.partners)}"
        if np.isfinite(p := _interaction(found, effect)):
            support = (
                "and the data support that" if p < 1 - LEVEL else "though the data show no clear"
            )
            start += f", {support} interaction ({tables.p_stated(p)})"
        sentences.append(f"{start}.")
        if not effect.within:
            sentences.append("There are too many cases to list, so this is the average effect.")
    if any(each.values is None for each in effect.comparisons) and response.link != "identity":
        sentences.append("The slope differs from row to row, and this is its average.")
    if fixed := [label for label in effect.labels if found.is_fixed(label)]:
        sentences.append(
            f"The coefficient of {_joined(fixed)} was set by hand, so the intervals leave out any "
            "doubt about it."
        )
    if effect.held:
        own = "value" if len(effect.held) == 1 else "values"
        sentences.append(
            f"Each comparison holds {_joined(effect.held)} fixed at each row's own {own}, and "
            "averages over all the rows."
        )
    return " ".join(sentences)


def _interaction(found: Evidence, effect: Effect) -> float:
    """The p of the column's one interaction. Without both main effects, its test is of more."""
    tests = found.term_tests
    shared = {name: term.factors for name, term in effect.terms.items() if len(term.factors) > 1}
    if tests is None or len(shared) != 1:
        return np.nan
    ((name, factors),) = shared.items()
    tested = len(factors) == 2 and {name, *factors} <= set(tests.index)
    return float(tests["p_value"][name]) if tested else np.nan


def _where(condition: dict[str, Any]) -> str:
    return " and ".join(f"{name} = {_value(value)}" for name, value in condition.items())


def _sides(column: str, values: tuple[Any, Any]) -> tuple[str, str]:
    """A word stands by itself the second time, but a number would be taken for a result."""
    first, second = map(_value, values)
    is_word = isinstance(values[1], str) and any(map(str.isalpha, second))
    return f"{column} = {first}", second if is_word else f"{column} = {second}"


def _per(effect: Effect) -> str:
    return f"for each increase of {_value(effect.step)} in {effect.column}"


def _scaled(response: Response, effect: Effect, each: Comparison) -> Estimated:
    factor = (100 if response.is_probability else 1) * (effect.step if each.values is None else 1)
    return Estimated.of(each.row).mapped(lambda value: factor * value)


def _sentence(response: Response, effect: Effect, each: Comparison) -> Statement:
    found, subject = _scaled(response, effect, each), response.subject(each.outcome)
    where = f"where {_where(each.condition)}, " * bool(each.condition)
    unit, known = " percentage points" * response.is_probability, np.isfinite(found.value)
    if each.values is None or each.means is None:
        if not known:
            return statements.undetermined(_capital(f"{where}the slope of {subject} is "))
        return statements.change(_capital(f"{where}{subject} is "), found, unit, f" {_per(effect)}")
    sides = _sides(effect.column, each.values)
    if not known:
        opening = f"{where}the difference in {subject} between {sides[0]} and {sides[1]} is "
        return statements.undetermined(_capital(opening))
    if not np.isfinite(each.means).all():
        closing = " for {} than for {}".format(*sides)
        return statements.change(_capital(f"{where}{subject} is "), found, unit, closing)
    first, second = (
        f"{found.shown(100 * mean)}%" if response.is_probability else found.shown(mean)
        for mean in each.means
    )
    opening = f"{where}{subject} is {first} for {sides[0]} against {second} for {sides[1]}: "
    return statements.change(_capital(opening), found, unit)


def _capital(sentence: str) -> str:
    return sentence[0].upper() + sentence[1:]


def _extremes(effect: Effect) -> tuple[str, list[Comparison]]:
    """Of many comparisons, how they fall, and the greatest rise and fall."""
    found = [Estimated.of(each.row) for each in effect.comparisons]
    sides = [each.side for each in found if each.has_interval]
    tally = f"There are {len(found):,} comparisons"
    # The probabilities of a response's levels cannot all move one way.
    if len(sides) == len(found) and effect.comparisons[0].outcome is None:
        tally += (
            f": {sides.count(1):,} clearly higher, {sides.count(-1):,} clearly lower and "
            f"{sides.count(0):,} open. Among so many, some may be clear by chance"
        )
    known = (each for each in effect.comparisons if np.isfinite(each.row.estimate))
    ranked = sorted(known, key=lambda each: -each.row.estimate)
    tally += ". The highest and the lowest follow" * (len(ranked) > 1)
    return f"{tally}. A table below has them all.", ranked[:1] + ranked[1:][-1:]


def _table(response: Response, effect: Effect) -> Table:
    def label(each: Comparison) -> str:
        what = _per(effect) if each.values is None else " against ".join(map(_value, each.values))
        outcome = {} if each.outcome is None else {response.name: each.outcome}
        return "; ".join(filter(None, [_where(each.condition), what, _where(outcome)]))

    found = [_scaled(response, effect, each) for each in effect.comparisons]
    rows = pd.DataFrame({"found": found}, index=list(map(label, effect.comparisons)))
    columns = {
        "Difference": lambda r: r.found.shown(r.found.value),
        "95% confidence interval": lambda r: span(*r.found.confidence),
        "95% credible interval": lambda r: span(*r.found.credible or (np.nan, np.nan)),
    }
    subject = response.mean if effect.comparisons[0].outcome is None else "each level's probability"
    note = f"Differences in {subject}{', in percentage points' * response.is_probability}."
    return tables.tabulated(effect.column, "Comparison", rows, columns, note)


def _coefficients(effect: Effect) -> dict[Pair, str]:
    """By comparison, the label of the coefficient that is all of it on the link's scale.

    There are none for a column in an interaction or a function, or with other contrasts.
    """
    if len(effect.terms) != 1 or effect.partners:
        return {}
    ((name, term),) = effect.terms.items()
    pairs = [each.values for each in effect.comparisons]
    # The coefficient of a column that is named like another parameter is beta[alpha].
    labels = {re.sub(r"^beta\[(.*)\]$", r"\1", label): label for label in effect.labels}
    labels |= {label: label for label in effect.labels}
    if effect.column not in term.bare:
        return {}
    if name in labels:
        return dict.fromkeys(pairs, labels[name]) if len(set(pairs)) == 1 else {}
    # Bambi's labels have no "T.", and nor have those of a coefficient for every level.
    for mark in ("T.", "") if len(term.places) == len(set(pairs)) else ():
        own: dict[Pair, str] = {pair: f"{name}[{mark}{spelt(pair[0])}]" for pair in pairs if pair}
        if all(label in labels for label in own.values()):
            return {pair: labels[label] for pair, label in own.items()}
    return {}


def _ratio(
    found: Evidence, response: Response, effect: Effect, pair: Pair, own: Estimated, *, alone: bool
) -> Statement:
    """A coefficient as the factor that it is, or as it stands if it is none."""
    endless = bool(np.isinf(own.value))
    if not response.multiplied:
        return statements.level("Its coefficient is ", own, endless=endless)
    what = (
        _per(effect) if pair is None else "for {} against {}".format(*_sides(effect.column, pair))
    )
    # Unlike other ratios, that of two averages' odds is not that of each row's.
    alike = bool(effect.held) and response.link == "logit"
    start = f"{what}, " if alone else "between rows that are otherwise alike, " * alike
    own = own.mapped(lambda value: effect.step * value)
    noun = "the probability" if response.is_probability else "the mean"
    noun, verb = ("the odds", "are") if response.link == "logit" else (noun, "is")
    subject = response.multiplied if alone else noun
    within = " in a typical group" * bool(found.integration)
    opening = _capital(f"{start}{subject}{within} {verb} multiplied by ")
    # A ratio of zero is no bound, though it is finite.
    if np.isinf(own.confidence).all():
        own = replace(own, confidence=(np.nan, np.nan))
    return statements.level(opening, own.mapped(np.exp), endless=endless)


def _key(found: Evidence, *, has_effects: bool) -> str:
    sentences = [
        "Each figure is the model's prediction with the named columns set as stated in every row, "
        "so it need not equal that group's own average"
        + ". It is averaged over the random effects" * bool(found.integration)
        + ". A difference is an association; whether it is a cause depends on how the data arose."
    ] * has_effects
    sentences.append(
        "A confidence interval holds the values that the data alone are compatible with."
    )
    if found.trusts_draws:
        sentences.append(
            "A credible interval has a 95% probability of holding the value, given the data and "
            "the priors that are listed under Model."
        )
    return " ".join(sentences)
