"""Formats, separators and missing codes. Expected values: the tables behind the files."""

import bz2
import csv
import gzip
import io
import lzma
import pickle
import sys
import zipfile
from decimal import Decimal
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pyreadstat
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import pm_mle as mle
from pm_mle.tables.files import source
from pm_mle.tables.files.reading import Reading
from pm_mle.tables.files.sheet import read_file
from pm_mle.tables.table import Table

FRAME = pd.DataFrame({"x": [1.0, 2, 3, 4, 5, 6], "y": [2.5, 3.25, 6.5, 7.75, 9.5, 12.5]})
CSV = FRAME.to_csv(index=False).encode()
SLOPE = pytest.approx(np.polyfit(FRAME.x, FRAME.y, 1)[0])
GAUSSIAN = ("--family", "gaussian", "--json")


@pytest.fixture(autouse=True)
def in_an_empty_folder(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)


def read(name, content=None, mentions="y ~ x", **options):
    if content is not None:
        Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_file(Path(name), Reading(**options), mentions)


def assert_holds(sheet, frame=FRAME):
    assert sheet.names == list(frame)
    for name in frame:
        np.testing.assert_array_equal(np.asarray(Table(sheet).column(name)), frame[name].to_numpy())


def write_ods(frame, name):
    def cell(value):
        if isinstance(value, str):
            return f'<table:table-cell office:value-type="string" office:string-value="{value}"/>'
        return f'<table:table-cell office:value-type="float" office:value="{value}"/>'

    rows = "".join(
        f"<table:table-row>{''.join(map(cell, row))}</table:table-row>"
        for row in [list(frame), *frame.to_numpy().tolist()]
    )
    with zipfile.ZipFile(name, "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest:manifest/>")
        archive.writestr("content.xml", f'<table:table table:name="a">{rows}</table:table>')


WRITERS = {
    "a.csv": lambda frame, name: frame.to_csv(name, index=False),
    "a.TSV.GZ": lambda frame, name: frame.to_csv(name, index=False, sep="\t", compression="gzip"),
    "a.xlsx": lambda frame, name: frame.to_excel(name, index=False, engine="openpyxl"),
    "a.ods": write_ods,
    "a.parquet": lambda frame, name: frame.to_parquet(name),
    "a.dta": lambda frame, name: frame.to_stata(name, write_index=False),
    "a.dta.gz": lambda frame, name: frame.to_stata(name, write_index=False, version=118),
    "a.sav": pyreadstat.write_sav,
    "a.xpt": pyreadstat.write_xport,
}


@pytest.mark.parametrize("name", WRITERS)
def test_each_format_with_a_code_that_matches_and_one_that_does_not(name):
    WRITERS[name](FRAME.replace(6.5, -999), name)
    sheet = read(name, missing=("-9.99e2", "-99"))
    assert_holds(sheet, FRAME.replace(6.5, np.nan))
    assert sheet.notes == ["No cell that the model uses matches --missing '-99'."]


@pytest.mark.parametrize("content", [CSV, gzip.compress(CSV)], ids=["plain", "gzip"])
def test_standard_input(content, run, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(content)))
    assert run("fit", "-", "y ~ x", *GAUSSIAN).estimates["x"] == SLOPE
    assert "empty" in run("fit", "-", "y ~ x", *GAUSSIAN).refusal
    Path("-").write_bytes(content)
    assert run("fit", "./-", "y ~ x", *GAUSSIAN).estimates["x"] == SLOPE


@pytest.mark.parametrize("name", ["a.TSV.GZ", "a.xlsx"])
def test_the_limit_is_on_the_unpacked_size(name, monkeypatch):
    WRITERS[name](pd.concat([FRAME] * 200), name)
    monkeypatch.setattr(source, "MAX_UNPACKED_BYTES", Path(name).stat().st_size + 1)
    with pytest.raises(mle.DataError, match="unpacks to more than"):
        read(name)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (bz2.compress(CSV), "bzip2"),
        (lzma.compress(CSV), "xz"),
        (gzip.compress(CSV)[:-9], "damaged gzip"),
        (FRAME.to_parquet(), "ends in .parquet"),
        (pickle.dumps(FRAME), "pickle"),
        (b"PK\x03\x04\0\0\0\0", "zip archive"),
        (np.random.default_rng(0).bytes(2000), "binary file"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_is_not_text_is_named_for_what_it_is(content, cause):
    with pytest.raises(mle.DataError, match=cause) as refusal:
        read("a.csv", content)
    assert "encoding" not in str(refusal.value)


def test_a_transport_file_must_be_one_whole_table():
    pyreadstat.write_xport(FRAME, "a.xpt", file_format_version=5)
    content = Path("a.xpt").read_bytes()
    # The library's header, of three records, comes once before all its data sets.
    for damaged, cause in [(content + content[240:], "several"), (content[:-90], "cut short")]:
        with pytest.raises(mle.DataError, match=cause):
            read("a.xpt", damaged)


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(
    separator=st.sampled_from(",;\t| "),
    decimal=st.sampled_from(".,"),
    name=st.sampled_from(["x", "dose, mg", "body mass", "a;b", "a|b"]),
    remark=st.sampled_from(["a", "a, b, c, d", "a;b;c;d", "a b c d", "a|b|c|d"]),
    title=st.sampled_from(["", "Trial 7, second wave; cold\n", "y by x\n\n"]),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    row_names=st.booleans(),
)
def test_the_separator_is_found_whatever_the_cells_hold(
    tmp_path_factory, separator, decimal, name, remark, title, quoting, row_names
):
    # Split at its spaces, that title is as good a header as the real one.
    assume(separator != " " or "y by x" not in title)
    frame = FRAME.rename(columns={"x": name}).assign(remark=remark)
    style = {"sep": separator, "decimal": decimal, "quoting": quoting}
    content = title + frame.to_csv(index=row_names, index_label=False, **style)
    assert_holds(read(tmp_path_factory.getbasetemp() / "a", content, f"y ~ `{name}`"), frame)


@pytest.mark.parametrize(
    ("content", "columns"),
    [
        # As R's write.table writes them.
        ('"x" "y"\n"Fiat 128" 1 NA\n"Valiant" 2 4.5\n', {"x": [1, 2], "y": [np.nan, 4.5]}),
        ('"x","y"\n"3",1,5\n"9",2,7\n', {"x": [1, 2], "y": [5, 7]}),
        ('"y"\n"1" 234\n"2" 345\n', {"y": [234, 345]}),
        ("x\ty\ngene a\t1\t5\ngene b\t2\t7\n", {"x": [1, 2], "y": [5, 7]}),
        # Single columns.
        ("y\n1,5\n2,25\n", {"y": [1.5, 2.25]}),
        ("y\n1 234\n2 345\n", {"y": [1234, 2345]}),
    ],
)
def test_rows_with_one_cell_more_than_the_header(content, columns):
    assert_holds(read("a.txt", content), pd.DataFrame(columns))


@pytest.mark.parametrize(
    "content",
    [
        "x,y\n1,2,5\n2,3,5\n3,6,5\n",
        "x,y\n1,1,200.5\n2,3,400.5\n",
        "x\ty\n1\t2\t\n2\t3\tlate\n3\t6\t\n",
        "x\ty\n0.5\t2\ta\n1.5\t3\tb\n",
        "x\ty\n1\t2\ta\n1\t3\tb\n",
    ],
)
def test_a_cell_too_many_is_not_always_a_row_name(content):
    with pytest.raises(mle.DataError, match="3 cell"):
        read("a.txt", content)


@pytest.mark.parametrize("code", ["-999", "-999.0", "-999,0", "-9.99e2"])
@pytest.mark.parametrize("other", ["1.5", "1,5", "a"])
def test_a_code_matches_every_spelling_of_its_number(code, other):
    cells = [other, "-999", "-999.0", "-999,00", "-9.99E+02", "−999"]
    sheet = read("a.csv", "x;y\n" + "".join(f"1;{cell}\n" for cell in cells), missing=(code,))
    assert list(pd.isna(sheet["y"])) == [False] + [True] * 5
    assert not sheet.notes


def test_a_column_says_whether_a_cell_with_three_decimals_is_the_code():
    sheet = read("a.tsv", "x\ty\n9.999\t9.999\n1.5\t1,5\n", missing=("9999",))
    assert_holds(sheet, pd.DataFrame({"x": [9.999, 1.5], "y": [np.nan, 1.5]}))


def test_a_code_matches_in_any_type_of_column():
    numbers = pd.Series([1.5, -99.9])
    types = {
        "single": numbers.astype("float32"),
        "decimal": [Decimal("1.50"), Decimal("-99.90")],
        "category": numbers.astype("category"),
        "words": pd.Categorical(["a", "-99.90"]),
    }
    pd.DataFrame(types).to_parquet("a.parquet")
    pd.DataFrame(types)[["single"]].to_stata("a.dta", write_index=False)
    for file in ("a.parquet", "a.dta"):
        table = Table(read(file, missing=("-99.9",)))
        for name in table.names:
            assert list(pd.isna(table.column(name))) == [False, True]


def test_codes_in_a_folder(run):
    Path("parts").mkdir()
    frame = FRAME.astype({"x": int}).assign(unused=-99)
    frame.to_parquet("parts/0.parquet")
    frame[:2].assign(x=[-999, 1], y=[1, -999.0]).to_parquet("parts/1.parquet")
    outcome = run("fit", "parts", "y ~ x", *GAUSSIAN, "--missing=-999", "--missing=-99")
    assert (outcome.json["nobs"], outcome.estimates["x"]) == (6, SLOPE)
    assert "matches --missing '-99'." in outcome.err


def test_what_spss_and_stata_declare_missing_is_missing():
    ranges = {"x": [{"lo": 5, "hi": 9}], "y": [2.5]}
    labels = {"y": {2.5: "Refused"}}
    pyreadstat.write_sav(FRAME, "a.sav", missing_ranges=ranges, variable_value_labels=labels)
    assert_holds(read("a.sav"), FRAME.replace([5, 6, 2.5], np.nan))
    extended = FRAME.astype(object).replace(2.5, "a")
    declared = {"missing_user_values": {"y": ["a"]}, "variable_value_labels": {"y": {"a": "No"}}}
    pyreadstat.write_dta(extended, "a.dta", **declared)
    assert_holds(read("a.dta"), FRAME.replace(2.5, np.nan))


@pytest.fixture(params=["a.sav", "a.dta"])
def labelled(request):
    frame = FRAME.assign(arm=[1, 2, 3] * 2, age=[30, 41, 99, 52, 47, 38], car=[0, 1, 1, 1, 0, 1])
    labels = {
        "arm": {1: "placebo", 2: "low", 3: "high"},
        "age": {99: "Refused"},
        "car": {0: "Domestic", 1: "Abroad"},
    }
    write = pyreadstat.write_sav if request.param == "a.sav" else pyreadstat.write_dta
    write(frame, request.param, variable_value_labels=labels)
    return request.param


def test_value_labels_make_a_factor_in_the_order_of_its_codes(labelled, run):
    means = FRAME.y.groupby([1, 2, 3] * 2).mean()
    found = run("fit", labelled, "y ~ arm", *GAUSSIAN, "--save", "fit.nc").estimates
    assert found["arm[T.high]"] == pytest.approx(means[3] - means[1])
    first = run("predict", "fit.nc", labelled, "--json").json[0]
    assert (first["arm"], first["estimate"]) == ("placebo", pytest.approx(means[1]))
    for formula in ("arm ~ x", "y ~ log(arm)"):
        assert "--codes 'arm'" in run("fit", labelled, formula, *GAUSSIAN).refusal
    found = run("fit", labelled, "y ~ arm", *GAUSSIAN, "--codes", "arm").estimates
    assert found["arm"] == pytest.approx((means[3] - means[1]) / 2)


def test_a_labelled_one_is_a_success(labelled, run):
    found = run("fit", labelled, "car ~ 1", "--family", "bernoulli", "--json").estimates
    assert found["Intercept"] == pytest.approx(np.log(4 / 2))


def test_a_label_on_only_some_values_is_a_doubt(labelled, run):
    for formula in ("y ~ age", "y ~ log(age)", "age ~ y"):
        refusal = run("fit", labelled, formula, *GAUSSIAN).refusal
        assert "99 in row 3, labelled 'Refused'" in refusal
    for code in ("99", "Refused"):
        ages = read(labelled, missing=(code,))["age"]
        np.testing.assert_array_equal(ages, [30, 41, np.nan, 52, 47, 38])


@pytest.fixture
def line():
    return mle.fit(mle.gaussian("y ~ x", FRAME))


READERS = {
    "out.csv.gz": pd.read_csv,
    "out.TSV": lambda name: pd.read_csv(name, sep="\t"),
    "out.json": pd.read_json,
    "out.parquet": pd.read_parquet,
    "out.xlsx": lambda name: pd.read_excel(name, engine="openpyxl"),
    "out.v2": pd.read_csv,
}


@pytest.mark.parametrize("name", READERS)
def test_predictions_have_the_format_of_their_name(name, run, line):
    mle.save(line, "fit.nc")
    Path("new.csv").write_text("x,who\n1.5,Zoë\n-999.0,b\n", encoding="utf-8")
    assert run("predict", "fit.nc", "new.csv", "--missing=-999", "-o", name).code == 0
    table = READERS[name](name)
    expected = np.polyval(np.polyfit(FRAME.x, FRAME.y, 1), 1.5)
    np.testing.assert_allclose(table.estimate, [expected, np.nan])
    assert (table.x[0], table.who[0]) == (1.5, "Zoë")


def test_text_stays_text_in_a_workbook(run, line):
    mle.save(line, "fit.nc")
    Path("new.csv").write_text("x,=name,site\n1,=1+1,01\n2,#N/A,02\n3,a\x07,03\n")
    run("predict", "fit.nc", "new.csv", "-o", "out.xlsx")
    _, x, names, sites, *_ = openpyxl.load_workbook("out.xlsx").active.columns
    assert [cell.value for cell in names] == ["=name", "=1+1", "#N/A", "a\\x07"]
    assert {cell.data_type for cell in names} == {"s"}
    assert (x[1].value, sites[1].value) == (1, "01")


def test_a_report_or_a_fit_is_not_written_under_another_formats_name(line):
    for write, own in ((mle.report, ".html"), (mle.save, ".nc")):
        for ending in {".pdf", ".XLSX", ".csv", ".json", f"{own}.gz", ".html", ".nc"} - {own}:
            with pytest.raises(mle.ArgumentError, match=f"'{own}'"):
                write(line, f"out{ending}")
    assert not list(Path().iterdir())
    for name in ("fit", "fit.v2", "fit.h5"):
        mle.save(line, name)
        assert mle.load(name).params["x"] == SLOPE
