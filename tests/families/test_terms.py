"""Each family's terms against SciPy's densities and differences of them."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pm_mle.families.links import LINKS
from pm_mle.families.registry import FAMILIES
from pm_mle.families.special import log_rising
from pm_mle.families.terms import Order

# Their callers ignore the warnings of branches that are not taken.
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
ROWS = 12
FORMS = [
    *((name, {}) for name, family in FAMILIES.items() if not family.has_levels),
    ("bernoulli", {"trials": np.full(ROWS, 4.0), "link": LINKS["cloglog"]}),
    ("categorical", {"levels": 4}),
    *(("cumulative", {"levels": 4, "latent": link}) for link in FAMILIES["cumulative"].links),
]
CENSORABLE = [name for name, f in FAMILIES.items() if not (f.has_levels or "trials" in f.options)]


def example(name, options, rng):
    """Some rows of a family, drawn at predictors of which the others are one for all or not."""
    kind, size = FAMILIES[name], rng.choice([1, ROWS])
    predictors = [rng.uniform(-1, 1.5, ROWS)]
    if kind.has_levels:
        predictors += [level + rng.uniform(-0.4, 0.4, size) for level in (-1, 0, 1)]
    for own in () if kind.has_levels else kind.auxiliary.values():
        predictors.append(rng.uniform(*((0.2, 0.9) if own.link == "logit" else (0.8, 30)), size))
    predictors[1:2] = (
        [np.sqrt(v) for v in predictors[1:2]] if name == "lognormal" else predictors[1:2]
    )
    return kind(kind(np.zeros(ROWS), **options).draw(predictors, 1, rng)[0], **options), predictors


def assert_derivatives(family, predictors, tolerance):
    terms = family.terms(predictors)
    for j in range(len(predictors)):
        up, down = (
            family.terms([v + step * (m == j) for m, v in enumerate(predictors)], Order.SLOPES)
            for step in (1e-5, -1e-5)
        )
        expected = (up.losses - down.losses) / 2e-5
        np.testing.assert_allclose(terms.slopes[j] + 0 * expected, expected, tolerance, tolerance)
        for m in range(len(predictors)):
            expected = np.broadcast_to((up.slopes[m] - down.slopes[m]) / 2e-5, ROWS)
            found = terms.curvature(j, m) + 0 * expected
            np.testing.assert_allclose(found, expected, tolerance, tolerance)


@given(st.sampled_from(FORMS), st.integers(0, 2**32))
def test_the_loss_is_that_of_the_law_and_has_these_derivatives(form, seed):
    family, predictors = example(*form, np.random.default_rng(seed))
    law, y = family.law(predictors), family.response
    expected = np.log(law.cdf(y) - law.cdf(y - 1)) if family.discrete else law.logpdf(y)
    total = family.terms(predictors, Order.VALUE).losses.sum() + family.constant
    assert total == pytest.approx(-expected.sum(), rel=1e-8)
    assert_derivatives(family, predictors, 1e-6)


@given(st.sampled_from(CENSORABLE), st.integers(0, 2**32))
def test_censored_and_weighted_rows_have_their_tails(name, seed):
    rng = np.random.default_rng(seed)
    plain, predictors = example(name, {}, rng)
    y, sides, weights = plain.response, rng.integers(-1, 2, ROWS), rng.integers(0, 4, ROWS)
    limits = {"lower": np.where(sides < 0, y, -np.inf), "upper": np.where(sides > 0, y, np.inf)}
    family, law = type(plain)(y, weights=1.0 * weights, **limits), plain.law(predictors)
    exact = np.log(law.cdf(y) - law.cdf(y - 1)) if family.discrete else law.logpdf(y)
    expected = np.choose(sides + 1, [law.logcdf(y), exact, law.logsf(y - family.discrete)])
    assert family.terms(predictors).losses.sum() == pytest.approx(-weights @ expected, rel=1e-8)
    assert_derivatives(family, predictors, 2e-5)


@given(st.sampled_from([1, 7, 4000]), st.floats(-3, 11), st.integers(0, 2))
def test_a_huge_shape_keeps_its_digits(y, exponent, derivative):
    """For a whole y it is a sum of log(1 + j/a), in which nothing cancels."""
    a, j = 10.0**exponent, np.arange(y)
    parts = np.log1p(j / a), -j / (a * (a + j)), j * (2 * a + j) / (a * (a + j)) ** 2
    found = log_rising(y, np.array([a]), derivative)[0]
    assert found == pytest.approx(parts[derivative].sum(), rel=1e-10, abs=1e-13 * y / a**derivative)
