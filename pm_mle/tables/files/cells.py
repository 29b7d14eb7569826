"""Reads the text of one column as numbers or as levels, or says why that is in doubt."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from pm_mle.core.arrays import Array
from pm_mle.core.errors import DataError, listing
from pm_mle.tables.files.grid import Texts, as_mask, tidy
from pm_mle.tables.files.missing import any_code, coded_cells
from pm_mle.tables.files.numerals import MARKS, are_numbers, as_numbers, readings
from pm_mle.tables.files.reading import Reading
from pm_mle.tables.spelling import fold, is_mostly_numbers, level_counts
from pm_mle.tables.table import Column

_MISSING_WORDS = r"NA na N/A n/a N/a N.A. n.a. #N/A #NV <NA> NaN nan NAN NULL null Null \N . ?"
# Among words, these can be levels: no treatment, a negative test, sodium.
_DOUBTFUL_WORDS = "None none NONE nil Na Nan -nan NaT missing Missing MISSING - -- --- – — .. …"
_MISSING, _MISSING_AMONG_NUMBERS = _MISSING_WORDS.split(), _DOUBTFUL_WORDS.split()
_DASHES = {"-", "--", "---", "–", "—"}
_ANSWERS = ({"no", "yes"}, {"false", "true"}, {"n", "y"})
_DATE = re.compile(r"\d{4}([-/.])\d\d?\1\d\d?([T ].*)?|\d\d?([-/.])\d\d?\3\d\d(\d\d)?( .*)?")
_CODE = r"^0\d+$|^\d{16,}$"


@dataclass(frozen=True)
class Setting:
    """What a file as a whole says about its columns."""

    reading: Reading
    # The number by which the user finds each row.
    rows: Array
    # The decimal mark that goes with the file's separator, and those that its columns prove.
    usual_mark: str
    proven_marks: Callable[[], set[str]]
    # Whether text was declared as such, as in Parquet, so that digits may be codes.
    typed: bool = False
    # Whether bytes that are not UTF-8 were replaced.
    lenient: bool = False


def _among(texts: Any, spellings: Sequence[str]) -> Array:
    return as_mask(pc.is_in(texts, pa.array(spellings, texts.type)))


def _no_number(texts: Texts, reading: Reading) -> Array:
    """Which cells are missing, if the column is one of numbers."""
    coded = any_code(coded_cells(texts.written, reading), len(texts.written))
    return np.asarray(coded | _among(texts.written, ["", *_MISSING, *_MISSING_AMONG_NUMBERS]))


def possible_numbers(texts: Texts, reading: Reading) -> dict[str, Array]:
    """A column's values under each decimal mark with which every cell is a number or missing."""
    missing = _no_number(texts, reading)
    values = np.full(len(missing), np.nan) if texts.exact is None else texts.exact.copy()
    values[missing] = np.nan
    unread = np.isnan(values) & ~missing
    written = texts.written if unread.all() else texts.written.filter(unread)
    if reading.decimal is None:
        found = readings(written)
    else:
        numbers = as_numbers(written, mark := MARKS[reading.decimal])
        found = {} if numbers is None else {mark: numbers}
    for mark, numbers in found.items():
        found[mark] = values.copy()
        found[mark][unread] = numbers
    return found


class TextColumn:
    """One column of a file."""

    def __init__(self, name: str, texts: Texts, setting: Setting) -> None:
        self._name, self._texts, self._setting = name, texts, setting
        self._reading = setting.reading
        self._as_written = name in self._reading.text
        self._doubt: str | None = None
        self.notes: list[str] = []
        # The codes from --missing that the column holds, and how it spells them.
        self.matched: set[str] = set()
        self._coded = {"", *self._reading.missing}
        self._match(coded_cells(texts.written, self._reading))

    def _match(self, coded: dict[str, Array]) -> None:
        for code, cells in coded.items():
            spellings = set(map(tidy, pc.unique(self._texts.written.filter(cells)).to_pylist()))
            if spellings := spellings & {code} if self._as_written else spellings:
                self.matched.add(code)
                self._coded |= spellings

    @cached_property
    def values(self) -> Column:
        """Numbers or booleans if the cells leave no doubt, and otherwise categories."""
        numbers = None if self._as_written else self._numbers()
        if numbers is not None:
            # Only now is it known what a cell such as 9.999 stands for.
            self._match(coded := coded_cells(pa.array(numbers), self._reading))
            numbers[any_code(coded, len(numbers))] = np.nan
            self._note_missing(np.isnan(numbers))
            return numbers
        words = self._words
        self._note_missing(words.codes < 0)
        if not self._as_written and set(map(fold, words.categories)) <= _ANSWERS[1]:
            truths = np.array([*(fold(word) == "true" for word in words.categories), np.nan])
            truths = truths[words.codes]
            return pd.array(truths, "boolean") if (words.codes < 0).any() else truths.astype(bool)
        return words

    @cached_property
    def doubt(self) -> str | None:
        """Why a column that looks like numbers was not read as such."""
        if self._as_written or not isinstance(self.values, pd.Categorical):
            return None
        if self._doubt is not None:
            return self._doubt
        sample = self.values.categories[:100]
        if 2 * sum(_DATE.fullmatch(level) is not None for level in sample) > len(sample):
            return (
                f"Column {self._name!r} holds dates, as in {self._cell(self.values.codes >= 0)}, "
                "whose unit cannot be guessed. Add a column of plain numbers, such as days since "
                "a start."
            )
        return self._stray() if is_mostly_numbers(self.values) else None

    def levels(self, fitted: Sequence[Any] | None) -> Column:
        """The column for use as levels, which for codes such as 01 are the text itself."""
        values = self.values
        if fitted is not None:
            if not all(isinstance(level, str) for level in fitted):
                return values
            return _respelt(self._words, fitted)
        if isinstance(values, pd.Categorical) or values.dtype.kind == "b":
            return values
        self._refuse_merged_codes(values)
        return self._words if self._has(_CODE) else values

    def copy(self, *, typed: bool) -> Any:
        """The cells as written, or as numbers if the output has types or they are as odd as 1,5."""
        styled = self._has(r"[^\w.+-]")
        wanted = styled or (typed and not self._has(_CODE))
        numbers = self._numbers() if wanted and not self._as_written else None
        return self._texts.written.to_pandas() if numbers is None else numbers

    def _has(self, pattern: str) -> bool:
        return bool(as_mask(pc.match_substring_regex(self._texts.written, pattern)).any())

    def _cell(self, where: Array) -> str:
        position = int(where.argmax())
        return f"{self._texts.written[position].as_py()!r} in row {self._setting.rows[position]}"

    def _numbers(self) -> Array | None:
        found = possible_numbers(self._texts, self._reading)
        if not found:
            return None
        first, last = next(iter(found.values())), next(reversed(found.values()))
        present = ~np.isnan(first)
        if not present.any():
            return None if len(self._words.categories) else first
        if self._setting.typed and self._reading.decimal is None:
            self._doubt = (
                f"Column {self._name!r} holds numbers as text, such as {self._cell(present)}. To "
                "read them as numbers, pass --decimal point or --decimal comma."
            )
            return None
        differ = present & (first != last)
        return self._by_custom(found, differ) if differ.any() else first

    def _by_custom(self, found: dict[str, Array], differ: Array) -> Array | None:
        """Numbers such as 1.234 alone are decimals only if nothing suggests thousands."""
        position = int(differ.argmax())
        mark = min(found, key=lambda each: abs(found[each][position]))
        proven, usual = self._setting.proven_marks(), mark == self._setting.usual_mark
        hundreds = (np.abs(found[mark][~differ]) >= 100).any()
        if proven == {mark} or (usual and (mark in proven or not (proven or hundreds))):
            return found[mark]
        self._doubt = (
            f"Column {self._name!r} has {self._cell(differ)}, which is {found['.'][position]:g} "
            f"with --decimal point and {found[','][position]:g} with --decimal comma. Pass the "
            "one that is right."
        )
        return None

    def _stray(self) -> str:
        written, decimal = self._texts.written, self._reading.decimal
        fine = _no_number(self._texts, self._reading)
        if self._texts.exact is not None:
            fine |= ~np.isnan(self._texts.exact)
        marks = [MARKS[decimal]] if decimal else [self._setting.usual_mark, *MARKS.values()]
        strays = min((~(fine | are_numbers(written, mark)) for mark in marks), key=np.sum)
        position = int(strays.argmax())
        text, row = written[position].as_py(), self._setting.rows[position]
        if any(are_numbers(written[position : position + 1], m)[0] for m in MARKS.values()):
            return (
                f"Column {self._name!r} has {text!r} in row {row}, whose decimal mark is not that "
                f"of {'--decimal' if decimal else 'its other cells'}. Write them all alike."
            )
        if len(others := pc.unique(written.filter(strays))) > 3:
            return (
                f"Column {self._name!r} has {text!r} in row {row}, and {strays.sum() - 1:,} more "
                "cells that are not plain numbers. Take any units and signs out of them."
            )
        also = f" (and elsewhere {listing(others.to_pylist()[1:])})" * (len(others) > 1)
        return (
            f"Column {self._name!r} is mostly numbers, but row {row} has {text!r}{also}. Correct "
            f"it, or pass --missing {text!r} if it marks a missing value, or --skip-rows {row}."
        )

    @cached_property
    def _words(self) -> pd.Categorical:
        encoded = self._texts.written.dictionary_encode()
        spellings = np.array([tidy(text) for text in encoded.dictionary.to_pylist()], dtype=object)
        words = pd.Categorical(spellings)[encoded.indices.to_numpy()]
        words = words.remove_categories(list(self._missing_words(set(words.categories))))
        if self._setting.lenient and (bad := [w for w in words.categories if "\ufffd" in w]):
            raise DataError(
                f"Column {self._name!r} has {self._cell(words.isin(bad))}, which is not UTF-8 "
                "text. Name the file's encoding; for Excel on Western Windows, --encoding cp1252."
            )
        return words if self._as_written else _in_one_case(words)

    def _missing_words(self, words: set[str]) -> set[str]:
        missing = words & self._coded
        if self._as_written:
            return missing
        others = words - missing - {*_MISSING, *_MISSING_AMONG_NUMBERS}
        codes = len(others) > 1 and all(re.fullmatch("[A-Z]{2}", word) for word in others)
        if codes and "NA" in words - missing:
            raise DataError(
                f"Column {self._name!r} has {self._cell(_among(self._texts.written, ['NA']))} "
                f"among codes such as {listing(sorted(others)[:2])}. Pass --missing NA if it marks "
                f"a missing value, or --text {self._name!r} if it is a level."
            )
        if set(map(fold, others)) in _ANSWERS:
            return words - others
        signs = any("+" in word for word in others) or not others
        return missing | (words & {*_MISSING, *(() if signs else _DASHES)})

    def _note_missing(self, missing: Array) -> None:
        spellings = set(pc.unique(self._texts.written.filter(missing)).to_pylist())
        if unusual := sorted(spellings - self._coded):
            self.notes = [f"In column {self._name!r}, {listing(unusual)} is read as missing."]

    def _refuse_merged_codes(self, values: Array) -> None:
        """Refuse 1.1 beside 1.10, or 01 beside 1, which are one number but may be two codes."""
        written = pc.replace_substring_regex(self._texts.written, r"[.,]0+$", "")
        spelt = pd.DataFrame({"value": values, "text": written.to_pandas()}).dropna()
        spelt = spelt[spelt.value.abs() < 1e15].drop_duplicates()
        if len(twins := spelt[spelt.value.duplicated(keep=False)]):
            first, second = (
                self._cell(np.arange(len(values)) == position)
                for position in twins.index[twins.value == twins.value.iloc[0]][:2]
            )
            raise DataError(
                f"Column {self._name!r} has {first} and {second}, which are the same number. Spell "
                f"them alike, or pass --text {self._name!r} if they are different levels."
            )


def _renamed(words: pd.Categorical, rename: Callable[[str], str]) -> pd.Categorical:
    return pd.Categorical([*map(rename, words.categories), None])[words.codes]


def _in_one_case(words: pd.Categorical) -> pd.Categorical:
    """Yes and no in the letter case that most rows have."""
    lower = set(map(fold, words.categories))
    answers = next((pair for pair in _ANSWERS if lower <= pair or pair <= lower), set())
    # Beside other letters, y and Y may be two codes.
    if not lower & answers or (lower - answers and "y" in answers):
        return words
    is_answer = np.array([fold(word) in answers for word in words.categories])
    commonest = words.categories[(level_counts(words) * is_answer).argmax()]
    case = next((c for c in (str.lower, str.upper) if c(commonest) == commonest), str.capitalize)
    return _renamed(words, lambda word: case(fold(word)) if fold(word) in answers else word)


def _respelt(words: pd.Categorical, fitted: Sequence[str]) -> pd.Categorical:
    """Levels as a fit spells them, where they differ only as they would have been let to then."""

    def key(word: str) -> str:
        answer = any(fold(word) in answers for answers in _ANSWERS)
        return fold(word) if answer else tidy(word)

    known = {key(level): level for level in fitted}
    return _renamed(words, lambda word: word if word in fitted else known.get(key(word), word))
