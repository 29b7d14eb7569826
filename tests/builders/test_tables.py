"""Every kind of table gives the same fit, and keeps it. Expected values: statsmodels."""

from decimal import Decimal
from functools import partial

import cloudpickle
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import statsmodels.formula.api as smf

import pm_mle as mle
from pm_mle.result import estimate_of
from tests.support import finding, quiet_fit

ROWS, ORDER = 72, ["mid", "low", "high"]
FORMULA = "y ~ x:flag + arm + text + C(dose)"


def make_table():
    rng = np.random.default_rng(5)
    table = pd.DataFrame(
        {
            "x": rng.normal(size=ROWS).round(2),
            "flag": pd.array(rng.random(ROWS) < 0.5, dtype="boolean"),
            "arm": pd.Categorical(rng.choice(ORDER, ROWS), ORDER),
            "text": rng.choice(["é", "b", "a"], ROWS),
            "dose": rng.choice([0.1, 0.35, 0.7], ROWS),
            # As floats, these would all be one or two numbers.
            "site": pd.array(2**60 + np.arange(ROWS) % 8, dtype="Int64"),
        }
    )
    table["y"] = (table.x + np.arange(ROWS) % 8 + rng.normal(size=ROWS)).round(2)
    for row, name in enumerate(["x", "flag", "arm", "text"], 3):
        table.loc[row, [name, "site"]] = None
    return table


TABLE = make_table()
ARROW = pa.Table.from_pandas(TABLE).replace_schema_metadata()


def arrow_with(**columns):
    return pa.table({name: columns.get(name, ARROW[name]) for name in ARROW.column_names})


def decimals(name):
    cells = [None if np.isnan(value) else Decimal(f"{value:.2f}") for value in TABLE[name]]
    return pa.array(cells, pa.decimal128(12, 7))


def in_chunks(ordered):
    """Each chunk's dictionary has its own levels. If ordered, the first lacks the middle one."""
    first = int((TABLE.arm != TABLE.arm[0]).argmax())
    parts = [TABLE.arm[:first].cat.remove_unused_categories(), TABLE.arm[first:]]
    if not ordered:
        parts = [TABLE.arm[:30], TABLE.arm[30:].cat.reorder_categories(ORDER[::-1])]
    return pa.chunked_array([pa.array(p.cat.as_ordered() if ordered else p) for p in parts])


EXOTIC = arrow_with(x=decimals("x"), dose=decimals("dose"), arm=in_chunks(False))
POLARS = pl.from_arrow(ARROW).cast({"arm": pl.String}).cast({"arm": pl.Enum(ORDER)})
KINDS = {
    "pandas nullable": TABLE.convert_dtypes,
    "pandas objects": lambda: TABLE.astype({name: object for name in TABLE if name != "arm"}),
    "pandas on Arrow": lambda: EXOTIC.to_pandas(types_mapper=pd.ArrowDtype),
    "Polars": lambda: POLARS.cast({"text": pl.Categorical, "dose": pl.Decimal(12, 7)}),
    "Polars lazy": POLARS.lazy,
    "Arrow": lambda: EXOTIC,
    "Arrow ordered": lambda: arrow_with(arm=in_chunks(True), text=ARROW["text"].cast(pa.string())),
    "Arrow views": lambda: arrow_with(text=ARROW["text"].cast(pa.string_view())),
    "Arrow batch": lambda: ARROW.to_batches()[0],
    "dict of lists": lambda: ARROW.to_pydict() | {"arm": TABLE.arm.array},
    "dict of Arrow": lambda: {n: EXOTIC[n].combine_chunks() for n in EXOTIC.column_names},
    "Dask": lambda: dd.from_pandas(TABLE, npartitions=2),
    "Dask on Arrow": lambda: dd.from_pandas(EXOTIC.to_pandas(types_mapper=pd.ArrowDtype), 2),
}


@pytest.fixture(scope="module")
def plain():
    fit = quiet_fit(mle.gaussian(FORMULA, TABLE), clusters="site")
    return fit, quiet_fit(mle.gaussian("y ~ x + (1 | site) + (1 | arm)", TABLE))


def test_the_plain_table(plain):
    rows = TABLE.dropna().astype({"flag": bool, "text": object})
    groups = {"groups": pd.factorize(rows.site)[0]}
    peer = smf.ols(FORMULA, rows).fit(cov_type="cluster", cov_kwds=groups)
    table = plain[0].summary("beta").rename(lambda label: label.replace("[T.", "["))
    expected = pd.concat([peer.params, peer.bse], axis=1).rename(lambda x: x.replace("[T.", "["))
    np.testing.assert_allclose(table[["estimate", "std_error"]], expected.loc[table.index])
    assert finding(plain[0], "rows_dropped").message.startswith("4 rows")
    assert "Groups of site: 8" in str(plain[1])


@pytest.mark.parametrize("kind", KINDS)
def test_any_table_gives_the_same_fit(kind, plain):
    data, (fixed, mixed) = KINDS[kind](), plain
    fit = quiet_fit(mle.gaussian(FORMULA, data), clusters="site")
    pd.testing.assert_frame_equal(fit.summary(), fixed.summary(), rtol=1e-7)
    rows = data.compute() if "Dask" in kind else data
    for known in plain:
        np.testing.assert_allclose(known.predict(rows), known.predict(TABLE))
    np.testing.assert_allclose(fit.predict(TABLE), fixed.predict(TABLE), 1e-7)
    model = mle.gaussian("y ~ x + (1 | site) + (1 | arm)", rows)
    expected = estimate_of(mixed).problem.roles.model
    for dim in ("site", "arm"):
        assert model.coords[dim] == expected.coords[dim]
        np.testing.assert_equal(*(m[f"{dim}_index"].get_value() for m in (model, expected)))


@pytest.mark.parametrize(
    ("wrap", "rows"),
    [
        *((wrap, 40) for wrap in (dict, partial(pd.DataFrame, copy=False), pl.DataFrame, pa.table)),
        *((wrap, 41_000) for wrap in (dict, pl.DataFrame)),
    ],
)
def test_changing_the_callers_arrays_changes_nothing(wrap, rows, rng):
    arrays = dict(zip("xzy", rng.normal(size=(3, rows)), strict=True))
    arrays |= {"k": np.arange(rows) % 3, "firm": np.arange(rows) % 7 / 2}
    expected = quiet_fit(mle.gaussian("y ~ x + exp(z) + C(k)", pd.DataFrame(arrays)))
    model = mle.gaussian("y ~ x + exp(z) + C(k)", wrap(arrays))
    for array in arrays.values():
        array[:] = np.sort(array)
    fit = quiet_fit(cloudpickle.loads(cloudpickle.dumps(model)))
    np.testing.assert_allclose(fit.residuals(), expected.residuals())
    np.testing.assert_allclose(fit.cov(clusters="firm"), expected.cov(clusters="firm"))
    if rows < 100:
        np.testing.assert_allclose(fit.marginal_effects(), expected.marginal_effects())


def test_editing_a_large_pandas_table_changes_nothing(rng):
    table = pd.DataFrame(rng.normal(size=(70_000, 3)), columns=["x", "y", "firm"]).round()
    fit = quiet_fit(mle.gaussian("y ~ x", table))
    before = fit.cov(clusters=table.firm.to_numpy())
    table.loc[:50_000] = 0
    np.testing.assert_allclose(fit.cov(clusters="firm"), before)


def test_a_nonlinear_model_keeps_its_own_columns_and_starts(rng):
    data, start = dict(zip("xy", rng.normal(size=(2, 9)), strict=True)), np.array(0.5)
    model = mle.gaussian("y ~ b * x", data, params={"b": start})
    expected = data["x"] @ data["y"] / (data["x"] @ data["x"])
    data["x"][:], data["y"][:], start[()] = 0, 0, np.nan
    assert mle.fit(model).params["b"] == pytest.approx(expected)
