"""Past a limit, the refusal comes before the allocation."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from formulaic import Formula

import pm_mle as mle
from pm_mle.builders.formula.expansion import term_widths
from pm_mle.builders.formula.first_syntax import read_first_terms
from pm_mle.builders.formula.terms import label_of, read_terms
from pm_mle.builders.formula.variables import Variable

NAMES = [f"x{index}" for index in range(40)]


@pytest.fixture
def data(rng):
    columns = {name: rng.normal(size=30_000) for name in ["y", *NAMES]}
    rows = np.arange(30_000)
    return columns | {"a": rows % 200, "b": rows % 199, "wide": rows % 15_000}


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ C(wide, Sum)", r"15,000 coefficients.*limit is 10,000.*'C\(wide, Sum\)'"),
        ("y ~ C(a) * C(b)", r"39,800 coefficients"),
        ("y ~ C(np.round(x0, 6))", "limit is 10,000"),
        ("y ~ poly(x0, 1000000)", "limit is 10,000"),
        ("y ~ bs(x0, df=1000000)", "limit is 10,000"),
        (f"y ~ {' * '.join(NAMES)}", "more than 10,000 terms"),
        (f"y ~ ({' + '.join(NAMES)})**40", "more than 10,000 terms"),
        ("y ~ " + "x0 + " * 30_000 + "x1", "limit is 100,000"),
        ("y ~ " + "(" * 51 + "x0" + ")" * 51, "nested 51 deep"),
    ],
    ids=lambda text: text[:20],
)
def test_oversized_formulas(formula, message, data):
    mle.gaussian("y ~ C(a > 0)", data)
    tracemalloc.start()
    try:
        with pytest.raises(mle.Error, match=message):
            mle.gaussian(formula, data)
        assert tracemalloc.get_traced_memory()[1] < 100e6
    finally:
        tracemalloc.stop()


def test_an_oversized_design():
    rows = np.arange(1_000_000)
    with pytest.raises(mle.DataError, match="1,000,000 rows and 5,000 coefficients takes 40 GB"):
        mle.gaussian("y ~ C(g, Sum)", {"y": rows * 1.0, "g": rows % 5000})


@pytest.mark.parametrize(
    "text", ["a" + " + a" * 600, "-" * 5000 + "a", "a" + " ** a" * 9000], ids=len
)
def test_long_chains(text):
    with pytest.raises(mle.FormulaError, match="more than 500 operations"):
        mle.gaussian(f"y ~ {text}", {"y": [1.0, 2.0]}, params={"a": 1})


def test_formulas_at_the_limits_are_fitted():
    for text, expected in ((" + ".join("a" * 500), 2 / 500), ("abs(" * 50 + "a" + ")" * 50, 2)):
        fit = mle.fit(mle.gaussian(f"y ~ {text}", {"y": [1.0, 3.0]}, params={"a": 1}))
        assert fit.params["a"] == pytest.approx(expected)


def test_draws(data):
    fit = mle.fit(mle.gaussian("y ~ x0", data))
    with pytest.raises(mle.ArgumentError, match="limit is 10,000,000"):
        fit.bootstrap(10**12)
    with pytest.raises(mle.ArgumentError, match=r"240 GB.*at most 33,333"):
        fit.simulate(1_000_000)


@pytest.mark.parametrize("text", ["(a + b + c + d)**3", "(a + b:c + d)^2 - a:d", "(a + b)**5"])
@pytest.mark.parametrize("read", [read_terms, read_first_terms])
def test_powers_of_terms_expand_as_in_formulaic(read, text):
    assert ["1", *map(label_of, read(text, [], []).terms)] == list(map(str, Formula(text)))


@pytest.mark.parametrize("text", ["g * h", "0 + g", "g:h - 1", "g / h", "x * g + poly(x, 3):h + h"])
def test_the_foreseen_width_is_formulaics(text, rng):
    frame = pd.DataFrame({"g": list("abc") * 8, "h": list("stuv") * 6, "x": rng.normal(size=24)})
    formula, levels = read_terms(text, [], []), {Variable.named("g"): 3, Variable.named("h"): 4}
    foreseen = formula.intercept + sum(term_widths(formula.terms, formula.intercept, levels))
    assert foreseen == Formula(text).get_model_matrix(frame).shape[1]
