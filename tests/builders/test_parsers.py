"""Any string is either understood or refused with an mle.Error."""

import numpy as np
import pymc as pm
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import pm_mle as mle
from tests.support import quiet_fit

DATA = {"x": [1.0, 2, 3, 5, 6, 8], "g": list("uvuvuv"), "y": [1.0, 3, 2, 4, 7, 6]}
SIGNS = [*"()+-*/^%<>=!,.:;~`'\"[]{}#@&|\\ \n\0é²", "**", "==", "<=", "//", ":="]
WORDS = ["0", "1", "2.5", "1e999", "9" * 400, "1j", "pi", "np.", "True", "None", "if", "lambda"]
CALLS = ["log(", "exp(", "where(", "clip(", "gammaln(", "nope(", "f'{", "__name0__"]


def strings(names):
    """Noise, a jumble of tokens, and well-formed arithmetic, each of which gets further."""
    atoms = st.sampled_from([*names, *names, *WORDS])
    operators = st.sampled_from(["+", "-", "*", "/", "^", "%", "<", "==", "//", ",", "@", "and"])
    arithmetic = st.recursive(
        atoms,
        lambda inner: st.one_of(
            st.builds("{} {} {}".format, inner, operators, inner),
            st.builds("{}{})".format, st.sampled_from(["(", "-(", *CALLS]), inner),
        ),
        max_leaves=5,
    )
    jumble = st.lists(st.sampled_from([*names, *SIGNS, *WORDS, *CALLS]), max_size=8).map("".join)
    return st.one_of(st.text(max_size=12), jumble, arithmetic, arithmetic)


def outcome(work):
    try:
        return work()
    except mle.Error as error:
        assert str(error)  # noqa: PT017
        return None


@settings(max_examples=300)
@given(strings(["a", "x", "g", "`x`"]), st.sampled_from(["y ~ {}", "y ~ a * {}", "{} ~ a", "{}"]))
@example("(pi)", "{} ~ a")
@example("\ud800", "y ~ {}")
def test_an_arithmetic_formula(text, frame):
    fit = outcome(
        lambda: quiet_fit(mle.gaussian(frame.format(text), DATA, params={"a": 1}), max_iter=3)
    )
    assert fit is None or fit.nobs == 6


@pytest.fixture(scope="module")
def fits():
    with pm.Model() as vectors:
        v, w = pm.Normal("v", shape=2), pm.Normal("w", shape=3)
        pm.Normal("y", pm.math.concatenate([v, w]), 1, observed=[1.0, 2, 4, 3, 9])
    return mle.fit(mle.gaussian("y ~ x * g", DATA)), mle.fit(vectors)


LABELS = strings(["x", "g[T.v]", "x:g[T.v]", "beta", "sigma", "v", "w", "w[1]"])


@settings(max_examples=300)
@given(LABELS, LABELS, st.sampled_from(["{} = {}", "{} = 0, {} = 1", "{}{}", "{} = 0"]))
@example("v", "w", "{} = {}")
@example("1", "1", "{} = {}")
def test_a_hypothesis(fits, left, right, frame):
    for fit in fits:
        table = outcome(lambda fit=fit: fit.wald_test(frame.format(left, right)))
        assert table is None or not np.abs(table.p_value.item() - 0.5) > 0.5


def test_a_comment_never_hides_part_of_the_text(fits):
    with pytest.raises(mle.FormulaError, match="#"):
        mle.gaussian("y ~ a * x # 2", DATA, params={"a": 1})
    with pytest.raises(mle.FormulaError, match="#"):
        fits[0].wald_test("x = 0 # , Intercept = 0")
