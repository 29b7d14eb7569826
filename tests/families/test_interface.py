"""Nothing outside families/ knows which family it has, so a new one needs no other change."""

import ast
import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import pytest
import statsmodels.api as sm
from pytensor.tensor.random.basic import ExponentialRV
from scipy import stats

import pm_mle as mle
from pm_mle.families.base import POSITIVE, Family, Match
from pm_mle.families.laws import Frozen
from pm_mle.families.links import LINKS
from pm_mle.families.registry import FAMILIES
from pm_mle.families.terms import Terms

PACKAGE = Path(mle.__file__).parent
SOURCES = [path for path in PACKAGE.rglob("*.py") if path.parent != PACKAGE / "families"]
CLASSES = {base.__name__ for family in FAMILIES.values() for base in family.__mro__}
CLASSES = CLASSES - {"Family", "object"} | {"Squares", "Derived", "Expectation"}
MODULES = {base.__module__ for family in FAMILIES.values() for base in family.__mro__}
MODULES -= {Family.__module__, "builtins"}
# PyMC's names for the families that are not also those of priors, which other code may ask about.
OPERATIONS = {
    "poisson",
    "negative_binomial",
    "bernoulli",
    "binomial",
    "weibull",
    "categorical",
    "Censored",
}
OPERATION_CLASSES = {f"{name}RV" for name in ("Poisson", "NegBinomial", "Bernoulli", "Binomial")}


def names_in(node):
    return {getattr(each, "id", getattr(each, "attr", "")) for each in ast.walk(node)}


def kind_tests(source):
    """The lines that import a family's own module, test for its class, or compare its name."""
    for node in ast.walk(ast.parse(source)):
        match node:
            case ast.ImportFrom(module=module, names=names):
                asks = module in MODULES or any(name.name in OPERATION_CLASSES for name in names)
            case ast.Call(func=ast.Name(id="isinstance" | "issubclass"), args=[value, kinds]):
                # pandas has a Categorical too.
                asks = "pd" not in names_in(kinds) and bool(names_in(kinds) & CLASSES)
                asks |= ast.unparse(value).endswith("family")
            case ast.Compare(left=left, comparators=others):
                sides, text = [left, *others], ast.unparse(node)
                words = {c.value for c in ast.walk(node) if isinstance(c, ast.Constant)}
                asks = "family" in text and bool(words & set(FAMILIES))
                asks |= "name" in text and bool(words & OPERATIONS)
                asks |= any(
                    re.search(r"family\.name$|type\(.*family\)", ast.unparse(s)) for s in sides
                )
            case _:
                asks = False
        if asks:
            yield node.lineno


def test_no_code_outside_families_asks_which_it_has():
    found = [f"{path}:{line}" for path in SOURCES for line in kind_tests(path.read_text())]
    assert len(SOURCES) > 200
    assert found == []


@pytest.mark.parametrize(
    "source",
    [
        "from pm_mle.families.poisson import Poisson",
        "isinstance(regression.family, kind)",
        "isinstance(x, Squares | Binomial)",
        "family.name == wanted",
        "options.family != 'gamma'",
        "type(family) is wanted",
        "distribution(rv)[0].name in ('poisson', 'geometric')",
    ],
)
def test_each_way_to_ask_is_seen(source):
    assert list(kind_tests(source)) == [1]


@dataclass(frozen=True, eq=False)
class Exponential(Family):
    """The example of docs/internals.md."""

    name = "exponential"
    links = ("log",)
    support = POSITIVE
    link = LINKS["log"]

    @classmethod
    def match(cls, op, parameters, context):
        if isinstance(op, ExponentialRV):
            return Match(cls, [context.log(parameters[0])[0]], "Exponential")
        return None

    @classmethod
    def distribution(cls, eta, link):
        return pm.Exponential, {"scale": pt.exp(eta)}

    def density(self, predictors, order):
        ratio = self.response * np.exp(-predictors[0])
        return Terms(ratio + predictors[0], [1 - ratio], [ratio])

    def law(self, predictors):
        return Frozen(stats.expon, scale=np.exp(predictors[0]))

    def saturated_predictor(self):
        return np.log(self.response)


def test_a_new_family_has_the_toolkit_at_once(monkeypatch, rng):
    """Against statsmodels' gamma regression with a dispersion of one."""
    monkeypatch.setitem(FAMILIES, Exponential.name, Exponential)
    data = pd.DataFrame({"x": rng.normal(size=80), "g": ["a", "b"] * 40})
    data["y"] = rng.exponential(np.exp(1 + data.x / 2))
    fit = mle.fit(mle.regression("y ~ x", data, family="exponential"))
    gamma = sm.families.Gamma(sm.families.links.Log())
    peer = sm.GLM(data.y, sm.add_constant(data.x), gamma).fit(scale=1.0, tol=1e-14)
    np.testing.assert_allclose(fit.params, peer.params, 1e-6)
    np.testing.assert_allclose(fit.cov("expected"), peer.cov_params(), 1e-6)
    np.testing.assert_allclose(fit.predict().estimate, peer.fittedvalues, 1e-6)
    np.testing.assert_allclose(fit.residuals("deviance"), peer.resid_deviance, atol=1e-6)
    assert fit.bootstrap(50, random_seed=0, progressbar=False).counts == {"ok": 50}
    with pytest.warns(mle.FitWarning, match="separation"):
        limit = mle.fit(
            mle.regression(
                "y ~ x + g", data.assign(c=data.g == "b"), family="exponential", censored="c"
            )
        )
    assert limit.params["g[T.b]"] == np.inf
