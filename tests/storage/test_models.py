"""The model behind a loaded fit: rebuilt from a fixed list, or passed and checked."""

from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import pymc as pm
import pytest
import scipy.stats

import pm_mle as mle
from pm_mle.autodiff.program import evaluate, without_compiler
from pm_mle.builders.formula import vetting
from pm_mle.result import estimate_of, has_model
from pm_mle.solver import Box
from pm_mle.storage import netcdf
from pm_mle.storage.codec import decode, encode
from pm_mle.storage.fingerprint import fingerprint
from pm_mle.storage.priors import DISTRIBUTIONS, prior_of
from tests.references import ROOT
from tests.storage.kinds import FORMULAS, OTHERS, counts, rows
from tests.support import quiet_fit


@pytest.fixture
def path(tmp_path):
    return tmp_path / "fit.nc"


@pytest.fixture(scope="module")
def line_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("line") / "fit.nc"
    mle.save(mle.fit(mle.gaussian("y ~ x", rows(), sigma="~ z")), path)
    return path


@pytest.mark.parametrize(
    "term",
    [
        "I(x + (np.save(MARK, x) is None))",
        "{x + len(open(MARK, 'w').name)}",
        "C(x.to_csv(MARK))",
        "log(x, where=x.to_csv(MARK))",
        "I(x.pipe(lambda x: x.to_csv(MARK)))",
        "I([x.to_csv(MARK) for z in [1]])",
        "I(f'{x.to_csv(MARK)}')",
        "I(`x`.ｔｏ_ｃｓｖ(MARK))",
        "I(x * 9**9**9)",
        # formulaic's own evaluation would paste this text between double quotes, and run that.
        "scale(x, '\" + str(x.to_csv(TEXT)) + \"')",
    ],
)
@pytest.mark.parametrize("argument", ["f", "sigma"])
def test_a_formula_outside_the_list_is_never_run(term, argument, line_file, path):
    contents, _ = netcdf.read(line_file)
    mark, original = path.with_name("mark.npy"), mle.load(line_file)
    term = term.replace("MARK", repr(str(mark))).replace("TEXT", f'"{mark}"')
    contents["setup"].formula.arguments[argument] += f" + {term}"
    netcdf.write(path, contents, original.to_datatree(), None)
    loaded = mle.load(path)
    assert not mark.exists()
    assert repr(loaded) == repr(original)
    with pytest.raises(mle.ModelError, match=r"outside the list|Cannot (read|apply)"):
        loaded.predict()


def test_listed_terms_are_rebuilt(path):
    terms = (
        "C(text.str.upper()) + np.where(x > 2, z, 0) + I(x * 10**-3) + log(`dose (mg)`) + "
        "I(z - z.mean()) + I(arm == 'case') + I(site.isin([1, 2]) * w) + cr(w, df=3, constraints="
        "'center') + C(grade, contr.treatment(base='mid')) + {(x > 2) & (z < 0)}"
    )
    mle.save(mle.fit(mle.gaussian(f"y ~ {terms}", rows())), path)
    assert has_model(mle.load(path))


# Each with the same distribution in SciPy.
PRIORS = [
    (pm.Beta.dist(2, 3), scipy.stats.beta(2, 3)),
    (pm.Cauchy.dist(2, 3), scipy.stats.cauchy(2, 3)),
    (pm.Exponential.dist(4), scipy.stats.expon(scale=0.25)),
    (pm.Gamma.dist(mu=0.5, sigma=0.25), scipy.stats.gamma(4, scale=0.125)),
    (pm.Gumbel.dist(2, 3), scipy.stats.gumbel_r(2, 3)),
    (pm.HalfCauchy.dist(3), scipy.stats.halfcauchy(scale=3)),
    (pm.HalfNormal.dist(3), scipy.stats.halfnorm(scale=3)),
    (pm.HalfStudentT.dist(1, sigma=3), scipy.stats.halfcauchy(scale=3)),
    (pm.InverseGamma.dist(2, 3), scipy.stats.invgamma(2, scale=3)),
    (pm.Kumaraswamy.dist(2, 1), scipy.stats.beta(2, 1)),
    (pm.Laplace.dist(2, 3), scipy.stats.laplace(2, 3)),
    (pm.LogNormal.dist(2, 3), scipy.stats.lognorm(3, scale=np.exp(2))),
    (pm.Logistic.dist(2, 3), scipy.stats.logistic(2, 3)),
    (pm.Normal.dist(2, tau=4), scipy.stats.norm(2, 0.5)),
    (pm.Pareto.dist(2, 0.1), scipy.stats.pareto(2, scale=0.1)),
    (pm.SkewNormal.dist(mu=2, sigma=3, alpha=4), scipy.stats.skewnorm(4, 2, 3)),
    (pm.StudentT.dist(4, mu=2, sigma=3), scipy.stats.t(4, 2, 3)),
    (pm.Triangular.dist(lower=0, c=1, upper=4), scipy.stats.triang(0.25, 0, 4)),
    (pm.TruncatedNormal.dist(2, 3, upper=5), scipy.stats.truncnorm(-np.inf, 1, 2, 3)),
    (pm.Truncated.dist(pm.Cauchy.dist(0, 3), lower=0), scipy.stats.halfcauchy(scale=3)),
    (pm.Uniform.dist(-1, 3), scipy.stats.uniform(-1, 4)),
    (pm.Wald.dist(mu=2, lam=4), scipy.stats.invgauss(0.5, scale=4)),
    (pm.Weibull.dist(2, 3), scipy.stats.weibull_min(2, scale=3)),
]


def test_listed_priors_keep_their_densities():
    names = {"Flat", "HalfFlat"}
    for prior, expected in PRIORS:
        stored = decode(*encode(prior_of(prior, "b")))
        with without_compiler():
            (density,) = evaluate([pm.logp(stored.dist(), np.float64(0.7))])
        assert density == pytest.approx(expected.logpdf(0.7), rel=1e-6), stored.name
        names.add(stored.name)
    assert names == set(DISTRIBUTIONS)


def edited(edit):
    with mle.gaussian("y ~ x", rows(), priors="weak") as model:
        edit(model)
    return model


@pytest.mark.parametrize(
    ("build", "reason"),
    [
        (lambda: mle.with_flat_priors(edited(str)), "another prior for 'beta' and 'sigma'"),
        (lambda: edited(lambda m: pm.Potential("more", -m["sigma"])), "has 'more'"),
        (lambda: edited(lambda m: pm.set_data({"y_data": rows()["z"]})), "set_data"),
    ],
)
def test_a_formula_model_that_was_changed_is_not_rebuilt(build, reason, path):
    fit = mle.fit(build(), potentials="prior")
    mle.save(fit, path)
    with pytest.raises(mle.ModelError, match=reason):
        mle.sample(mle.load(path))
    pd.testing.assert_frame_equal(mle.load(path, model=build()).confint(), fit.confint())


@pytest.mark.parametrize(
    ("formula", "arguments", "reason"),
    [
        ("y ~ z", {}, "Its parameters are"),
        ("y ~ x", {"data": rows()[::-1]}, "'y' has other values"),
        ("y ~ x", {"data": rows().eval("x = x + 1e-4 * z")}, "log-likelihood at the estimate"),
        ("y ~ x", {"priors": {"x": pm.Uniform.dist(0, 9)}}, "other bounds"),
        ("y ~ x", {"priors": {"x": pm.Normal.dist(0, 9)}}, "another prior for 'beta'"),
    ],
)
def test_another_model_is_refused(formula, arguments, reason, line_file):
    model = mle.gaussian(formula, **{"data": rows(), "sigma": "~ z"} | arguments)
    with pytest.raises(mle.ModelError, match=f"not the model of the fit .*{reason}"):
        mle.load(line_file, model=model)


def test_the_same_likelihood_on_another_path_is_refused(path):
    def normal(declare):
        with pm.Model() as model:
            declare(pm.Flat("mu"), pm.HalfFlat("sd"), observed=rows()["y"])
        return model

    mle.save(mle.fit(normal(partial(pm.Normal, "y"))), path)
    with pytest.raises(mle.ModelError, match="fitted another way"):
        mle.load(path, model=normal(lambda *p, **k: pm.SkewNormal("y", 0, *p, **k)))


def test_all_that_needs_the_model_asks_for_it(path):
    mle.save(mle.fit(counts()), path)
    fit = mle.load(path)
    methods = "bootstrap confint goodness_of_fit influence marginal_effects predict profile"
    for call in (
        *(getattr(fit, name) for name in (*methods.split(), "residuals", "simulate")),
        lambda: fit.cov("hc0"),
        lambda: fit.derived("a / b"),
        lambda: fit.means("x"),
        lambda: fit.contrasts("x"),
        lambda: fit.loglik_at({"a": 0}),
        lambda: mle.sample(fit),
        lambda: mle.lr_test(fit, fit),
    ):
        with pytest.raises(mle.ModelError, match=r"mle\.load\(path, model=model\)"):
            call()


def test_a_deterministic_is_tested_without_the_model(path):
    mle.save(fit := mle.fit(OTHERS["softplus"][0]()), path)
    hypothesis = "root = -1, b[ slope ] = 2"
    pd.testing.assert_frame_equal(mle.load(path).wald_test(hypothesis), fit.wald_test(hypothesis))


def test_loading_does_not_search(path, monkeypatch):
    build, options = FORMULAS["multiple_optima"]
    mle.save(fit := quiet_fit(build(), **options), path)
    monkeypatch.setattr("pm_mle.estimation.target.Target.solve", None)
    assert mle.load(path).predict().equals(fit.predict())


@pytest.mark.parametrize(
    "index",
    [
        pd.RangeIndex(5, 20, 5, name="r"),
        pd.Index([2**63, 1, 0], dtype="uint64"),
        pd.Index(["a\0b", None, "\udc80"], dtype=object),
        pd.Index([1, "a", (2, np.inf)], name=("x", 1)),
        pd.Index([1, None, 3], dtype="Int64"),
        pd.Index(["é", None, ""], dtype="str"),
        pd.CategoricalIndex(["b", "a", "b"], ["b", "a", "c"], ordered=True),
        pd.date_range("2020-01-01", periods=3, freq="MS", unit="s"),
        pd.DatetimeIndex(["2021-10-31T00:30Z", "2021-10-31T01:30Z", None]).tz_convert("CET"),
        pd.period_range("2020Q1", periods=3, freq="Q"),
        pd.to_timedelta([1, 2, None], unit="h"),
        pd.interval_range(0.0, 1.5, 3),
    ],
    ids=lambda index: str(index.dtype),
)
def test_row_labels_keep_their_type(index):
    pd.testing.assert_index_equal(decode(*encode(index)), index, exact=True)


def test_the_manual_has_both_lists():
    page = (ROOT / "docs" / "file-format.md").read_text()
    names = vetting.FUNCTIONS | vetting.CONSTANTS | vetting.METHODS | vetting.TEXT_METHODS
    assert not [n for n in (*names, *DISTRIBUTIONS) if f"{n.removeprefix('np.')}`" not in page]


def test_a_file_may_hold_wider_bounds_for_a_composite_prior():
    prior = pm.Truncated.dist(pm.LogNormal.dist(), upper=9)
    found = estimate_of(mle.fit(mle.gaussian("y ~ b * x", rows(), params={"b": prior})))
    saved = fingerprint(found)
    lower, upper = saved.box.lower, saved.box.upper
    replace(saved, box=Box(np.r_[-np.inf, lower[1:]], upper)).require(found.target)
    with pytest.raises(mle.ModelError, match="other bounds"):
        replace(saved, box=Box(lower, np.r_[8, upper[1:]])).require(found.target)
