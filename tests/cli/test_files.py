"""Files as people save them. Expected values: statsmodels on the clean table."""

import datetime
import re
import unicodedata
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
import statsmodels.formula.api as smf

HEADER = ["id", "group", "dose", "income", "smoker", "y"]
ROWS = [
    ["1", "control", "0.5", "1200", "no", "4.25"],
    ["2", "treated", "1.25", "950", "yes", "6.5"],
    ["3", "control", "-2.5", "2750", "yes", "3.75"],
    ["4", "treated", "3.5", "15400", "no", "9.5"],
    ["5", "control", "4.75", "3100", "no", "7.25"],
    ["6", "treated", "5.5", "880", "yes", "12.5"],
    ["7", "control", "6.5", "4020", "yes", "8.75"],
    ["8", "treated", "7.25", "1999", "no", "13.5"],
]
FORMULA = "y ~ group + dose + income + smoker"
FRAME = pd.DataFrame(ROWS, columns=HEADER).astype(dict.fromkeys(["dose", "income", "y"], float))


def text(rows=ROWS, header=HEADER, separator=","):
    return "".join(separator.join(row) + "\n" for row in [header, *rows])


def changed(name, change, rows=ROWS):
    """The rows with a function applied to a column, or with some of its cells replaced."""
    place = HEADER.index(name)
    edit = change if callable(change) else None
    return [
        [*row[:place], edit(row[place]) if edit else change.get(at, row[place]), *row[place + 1 :]]
        for at, row in enumerate(rows)
    ]


def european(rows=ROWS):
    return text([[cell.translate({46: 44, 44: 46}) for cell in row] for row in rows], separator=";")


CLEAN = text()
THOUSANDS = changed("income", lambda cell: f"{int(cell):,}")
WITH_POINTS = changed("income", lambda cell: f"{int(cell):,.2f}")


@pytest.fixture
def fit(run):
    def fit(content, *options, formula=FORMULA, name="data.csv"):
        if content is not None:
            Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return run("fit", name, formula, "--family", "gaussian", "--json", *options)

    return fit


def assert_fits(outcome, frame=FRAME, formula=FORMULA):
    peer = smf.ols(formula, frame).fit()
    assert outcome.json["nobs"] == peer.nobs
    np.testing.assert_allclose(sorted([*outcome.estimates.values()][:-1]), sorted(peer.params))


SAME = {
    "clean": CLEAN,
    "tabs": text(separator="\t"),
    "spaces between cells": text(separator=" "),
    "aligned columns": text([[c.rjust(9) for c in row] for row in ROWS], separator=" "),
    "bars": text(separator="|"),
    "semicolons": text(separator=";"),
    "decimal commas": european(),
    "decimal commas and thousands": european(WITH_POINTS),
    "quoted decimal commas": text([[f'"{c.replace(".", ",")}"' for c in row] for row in ROWS]),
    "thousands and points": text(changed("income", '"{}"'.format, WITH_POINTS)),
    "thousands spaces": european(changed("income", lambda c: c.replace(",", "\u202f"), THOUSANDS)),
    "byte-order mark": "\ufeff" + text([r[1:] for r in ROWS], ['"group"', *HEADER[2:]]),
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "mixed line ends": CLEAN.replace("\n", "\r\n", 3).rstrip(),
    "title": "Trial 7, second wave\n\n" + CLEAN,
    "padded title": "y,,,,,\nExported:,2024-01-05,,,,\n,,,,,\n" + CLEAN,
    "title and decimal commas": "Trial 7, y by dose, final\n\n" + european(),
    "separator line": "sep=;\n" + european(),
    "blank rows": "\n\n" + CLEAN.replace("\n3,", "\n\n,,,,,\n  \n3,") + "\n\n",
    "footnote": CLEAN + "\nSource: the clinic\n",
    "spaces": text([[f" {c}\xa0" for c in row] for row in ROWS], [f"{n} " for n in HEADER]),
    "spaces before quotes": text([[f'"{c}"' for c in row] for row in ROWS], separator=", "),
    "spaces after quotes": text([[f'"{c}" ' for c in row] for row in ROWS]),
    "a long remark": text(changed("id", {0: '"' + "a, b\n" * 40_000 + '"'})),
    "closing separators": text([[*row, ""] for row in ROWS]),
    "row names": text(header=["", *HEADER[1:]]),
    "yes and no": text(changed("smoker", {0: "NO", 1: "Yes", 2: " YES", 3: "No"})),
    "Yes and no": CLEAN.replace("yes", "Yes"),
    "true and false": CLEAN.replace("yes", "TRUE").replace(",no", ",False"),
    "minus sign and exponent": text(changed("dose", {0: "5E-1", 1: "+1.25", 2: "−2.5"})),
    "unused mess": text(
        changed("id", {0: "#1", 1: "'t", 2: '"a\nb"', 3: "O'", 4: '5" x', 5: "NA"})
    ),
    "unused bad bytes": text(changed("id", {0: "é"})).encode("cp1252"),
    "unused twins": text([[*r, "1"] for r in ROWS], [*HEADER, "id"]),
    "a row named Total": text(changed("id", {7: "Total"})),
    "a closing NUL": text(changed("group", {0: "control\0"})),
    "a level named total": CLEAN.replace("treated", "total"),
    "a level named None": CLEAN.replace("control", "None"),
    "levels + and -": CLEAN.replace("control", "+").replace("treated", "-"),
}


@pytest.mark.parametrize("form", SAME)
def test_the_same_fit_as_a_clean_file(form, fit):
    assert_fits(fit(SAME[form]))


@pytest.mark.parametrize("name", ["a[1]*?.csv", "ü ü.TXT", "data.csv.gz", "data"])
def test_a_name_is_not_a_pattern(name, fit):
    Path("a1xx.csv").write_text(text(ROWS[:5]))
    assert_fits(fit(CLEAN, name=name))


@pytest.mark.parametrize("title", ["", "Run 2, cold\n"])
def test_two_columns_of_decimal_commas(title, fit):
    rows = [[row[2].replace(".", ","), row[5].replace(".", ",")] for row in ROWS]
    content = title + text(rows, ["dose, mg", "y"], ";")
    assert_fits(fit(content, formula="y ~ `dose, mg`"), formula="y ~ dose")


@pytest.mark.parametrize("separator", ",\t;")
def test_three_decimals_are_not_thousands(separator, fit):
    frame = pd.DataFrame({"x": [1.234, 2.345, 3.001, 9.5], "y": [2.125, 3.375, 7.625, 8.875]})
    decimal = "," if separator == ";" else "."
    content = frame.to_csv(sep=separator, decimal=decimal, float_format="%.3f", index=False)
    assert_fits(fit(content, formula="y ~ x"), frame, "y ~ x")


@pytest.mark.parametrize("form", ["NFC", "NFD"])
def test_names_with_spaces_and_accents(form, fit):
    header = [*HEADER[:2], '"dose\n(µg)"', "größe", "smoker", "poids  né"]
    content = unicodedata.normalize(form, text(header=header))
    formula = "`poids né` ~ group + `dose (µg)` + I(größe) + smoker"
    assert_fits(fit(content, formula=formula))
    assert_fits(fit(content, formula=unicodedata.normalize("NFD", formula)))


@pytest.mark.parametrize(
    ("name", "spelling"),
    [
        *(("dose", s) for s in ("", "NA", "n/a", "NaN", "null", "None", "#N/A", ".", "-", "?")),
        *(("group", s) for s in ("", "NA", "N/A", "NULL", "-")),
        ("smoker", "None"),
    ],
)
def test_missing_values_are_counted(name, spelling, fit):
    outcome = fit(text(changed(name, {2: spelling})))
    assert_fits(outcome, FRAME.drop(index=2))
    assert f"1 in {name!r}" in outcome.json["findings"][-1]["message"]


TOTAL = ["", "", "26.75", "30299", "", "66"]
MEANS = ["Promedio", "control", "3.34", "3787", "no", "8.25"]
QUOTED = changed("income", '"{}"'.format, THOUSANDS)
# Each file, what its message says, and the options that settle it.
DOUBTFUL = {
    "1,200": (text(QUOTED), "'income' has '1,200' in row 2", "--decimal point"),
    "1.200": (european(THOUSANDS), "'income' has '1.200' in row 2", "--decimal comma"),
    "total": (text([*ROWS, TOTAL]), "Row 10 holds the sums", "--skip-rows 10"),
    "means": (text([*ROWS, MEANS]), "Row 10 holds the sums or the means", "--skip-rows 10"),
    "subtotal": (
        text([*ROWS[:3], ["North", "control", "-0.75", "4900", "no", "14.5"], *ROWS[3:]]),
        "Row 5 holds the sums",
        "--skip-rows 5",
    ),
    "units": (text([["", "", "mg", "", "", "kg"], *ROWS]), "row 2 has 'mg'", "--skip-rows 2"),
    "second header": (text([*ROWS[:4], HEADER, *ROWS[4:]]), "Row 6 repeats", "--skip-rows 6"),
    "long row": (text([*ROWS, [*ROWS[0], "5"]]), "Row 10 has 7 cell", "--skip-rows 10"),
    "cut row": (CLEAN + "9,control,1", "Row 10 has 3 cell", "--skip-rows 10"),
    "short rows": (
        text([[*ROWS[0], "late"], *ROWS[1:]], [*HEADER, "remark"]),
        "Row 3 has 6 cell",
        "--pad-rows",
    ),
    "Windows-1252": (
        CLEAN.replace("treated", "traité").encode("cp1252"),
        "'group' has 'trait�' in row 3",
        "--encoding cp1252",
    ),
    "UTF-16": (text(separator="\t").encode("utf-16"), "not UTF-8", "--encoding utf-16"),
}


@pytest.mark.parametrize("form", DOUBTFUL)
def test_a_doubt_names_its_cell_and_the_option_that_settles_it(form, fit):
    content, message, options = DOUBTFUL[form]
    refusal = fit(content).refusal
    assert message in refusal
    assert options in refusal
    assert_fits(fit(content, *options.split()))


@pytest.mark.parametrize("stray", ["<0.5", "n.d.", "#DIV/0!", "1.5.2", "-999 ?"])
def test_a_stray_cell_has_the_row_number_that_the_user_sees(stray, fit):
    content = "Title\n\n" + text(changed("dose", {4: stray})).replace("\n2,", "\n\n2,")
    assert f"'dose' is mostly numbers, but row 9 has {stray!r}" in fit(content).refusal
    assert_fits(fit(content, "--missing", stray), FRAME.drop(index=4))


def test_a_far_row_has_the_row_number_that_the_user_sees(fit):
    rows = [*changed("dose", {1: ""}, ROWS * 2), ["Gesamt", "", "52.25", "", "", "132"]]
    content = "Title\n\n" + text(rows).replace("\n4,", "\n\n4,", 1)
    assert content.splitlines()[21 - 1].startswith("Gesamt")
    finding = fit(content, "--skip-rows", 4, formula="y ~ dose").json["findings"][0]
    assert (finding["kind"], finding["rows"]) == ("influential_row", [21])
    assert finding["message"].startswith("Row 21 is far")


def test_the_centre_of_a_designed_experiment_is_not_a_row_of_means(fit):
    corners = [(a, b, c) for a in (150, 170) for b in (0.25, 0.35) for c in (1200, 1800)]
    frame = pd.DataFrame([*corners, (160, 0.3, 1500)], columns=["a", "b", "c"])
    frame["y"] = [51, 58, 55, 63, 60, 66, 59, 68, 60]
    assert frame.y[:8].mean() == frame.y[8]
    assert_fits(fit(frame.to_csv(), formula="y ~ a + b + c"), frame, "y ~ a + b + c")


def test_a_stray_cell_far_down_a_file(fit):
    rows = changed("dose", {29_990: "n.d."}, ROWS * 4000)
    assert "row 29992 has 'n.d.'" in fit(text(rows)).refusal


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "empty"),
        (text([]), "no rows below"),
        (text(header=["dose", *HEADER[1:]]), "several columns named 'dose'"),
        (text(changed("dose", {1: '"1,25"'})), "'1,25' in row 3, whose decimal mark"),
        (text(changed("dose", "{}%".format)), "'0.5%' in row 2"),
        (text(changed("dose", {3: "inf"})), "finite, but row 5"),
        (text(changed("income", lambda c: f"2024-01-0{c[0]}")), "'income' holds dates"),
        (text(changed("group", {2: "Control"})), r"'Control' \(row 4\) and 'control' \(row 2\)"),
        (text(changed("group", {2: '"control'})), "quotation mark"),
        (text(changed("id", {1: '"big" one'})), "Row 3 has a quotation mark"),
        (text(changed("id", {1: '"a', 4: 'b"'})), "Row 3 .* the rows below"),
        (CLEAN.replace("dose", "Dosis"), "no column 'dose'.*--header-row"),
        (CLEAN.replace("income", "incomé").encode("cp1252"), "--encoding cp1252"),
        (text(separator=":"), "--separator"),
    ],
    ids=lambda value: str(value)[-12:],
)
def test_refusals(content, message, fit):
    assert re.search(message, fit(content).refusal)


def test_options_that_describe_a_file(fit):
    assert_fits(fit(text(separator=":"), "--separator", ":"))
    assert_fits(fit(text(ROWS[:2]) + CLEAN, "--header-row", 4))
    assert_fits(fit(text(changed("dose", {0: "-999"})), "--missing", "-999"), FRAME[1:])
    assert fit(text([*ROWS, MEANS]), "--keep-totals").json["nobs"] == 9
    for option in ("--encoding=nope", "--separator=ab", "--header-row=99", "--skip-rows=5-2"):
        assert option.partition("=")[0] in fit(CLEAN, option).refusal
    assert "Did you mean 'group'" in fit(CLEAN, "--text", "grup").refusal


def test_yes_and_no_beside_a_third_answer(fit):
    rows = changed("smoker", {0: "Unsure", 1: "YES", 3: "No"})
    assert list(fit(text(rows), formula="y ~ 0 + smoker").estimates)[:-1] == [
        "smoker[Unsure]",
        "smoker[no]",
        "smoker[yes]",
    ]


def test_na_among_codes(fit):
    content = text(changed("group", dict(enumerate(["EU", "NA", "AS"] * 3))))
    assert "'NA' in row 3" in fit(content).refusal
    assert "group[T.NA]" in fit(content, "--text", "group").estimates
    assert fit(content, "--missing", "NA", formula="y ~ group").json["nobs"] == 5


def test_codes_stay_as_they_are_written(fit):
    def coded(first, second):
        return CLEAN.replace("control", first).replace("treated", second)

    assert "C(group)[T.02]" in fit(coded("01", "02"), formula="y ~ C(group)").estimates
    long = coded("12345678901234567890", "12345678901234567891")
    assert_fits(fit(long, formula="y ~ C(group)"), formula="y ~ group")
    for codes in (("1.1", "1.10"), ("01", "1")):
        assert "--text 'group'" in fit(coded(*codes), formula="y ~ C(group)").refusal
        outcome = fit(coded(*codes), "--text", "group", formula="y ~ group")
        assert_fits(outcome, formula="y ~ group")


def workbook(**sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    return book


CELLS = [HEADER, *FRAME.to_numpy().tolist()]


def fit_book(fit, book, *options, **others):
    book.save("data.xlsx")
    return fit(None, *options, name="data.xlsx", **others)


def test_a_workbook_with_a_title_notes_and_numbers_as_text(fit):
    cells = [[None, *row, datetime.date(2024, 1, 1)] for row in CELLS]
    cells[2][3], cells[3][5] = " 1,25", "Yes"
    book = workbook(notes=[["y"], ["dose"]], data=[[], ["Trial"], *cells[:4], [], *cells[4:]])
    assert_fits(fit_book(fit, book))


def test_the_numbers_of_a_workbook_are_never_thousands(fit):
    frame = FRAME.assign(dose=[1.234, 250, 3.456, 700, 5.678, 120, 7.891, 1.001])
    book = workbook(data=[HEADER, *frame.to_numpy().tolist()])
    assert_fits(fit_book(fit, book), frame)
    assert_fits(fit_book(fit, book, "--decimal", "comma"), frame)


def test_several_sheets(fit):
    book = workbook(old=CELLS[:7], new=CELLS)
    assert "'old' and 'new'" in fit_book(fit, book).refusal
    assert "Did you mean 'new'" in fit_book(fit, book, "--sheet", "New").refusal
    assert_fits(fit_book(fit, book, "--sheet", "new"))


def test_a_merged_label_belongs_to_each_of_its_rows(fit):
    book = workbook(data=[HEADER, *FRAME.sort_values("group").to_numpy().tolist()])
    book["data"].merge_cells("B2:B5")
    assert_fits(fit_book(fit, book))


@pytest.mark.parametrize("stray", ["#DIV/0!", datetime.date(2024, 5, 1), "n.d."])
def test_a_stray_cell_in_a_workbook(stray, fit):
    book = workbook(data=[[], [], *CELLS])
    book["data"]["C6"] = stray
    assert f"row 6 has '{stray}" in fit_book(fit, book).refusal


def test_parquet(fit):
    frame = FRAME.astype({"dose": "float32", "income": "Int32", "group": "category"})
    frame = frame.assign(smoker=["No", "YES ", *FRAME.smoker[2:]], nested=[[1, 2]] * 8)
    frame.loc[2, "income"] = None
    frame.to_parquet("a.parquet")
    assert_fits(fit(Path("a.parquet").read_bytes(), name="[a].parquet"), FRAME.drop(index=2))
    outcome = fit(None, "--skip-rows", 1, "--missing", 880, formula="y ~ income", name="a.parquet")
    assert_fits(outcome, FRAME.drop(index=[0, 2, 5]), "y ~ income")
    refusal = fit(None, formula="y ~ id", name="a.parquet").refusal
    assert "'id' holds numbers as text, such as '1' in row 1" in refusal


@pytest.mark.parametrize("name", ["data.xlsx", "data.parquet"])
def test_a_damaged_file(name, fit):
    assert "cannot be read as" in fit(CLEAN, name=name).refusal
