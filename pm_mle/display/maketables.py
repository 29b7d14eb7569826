"""What the maketables package reads from a fit, to set several side by side."""

import math
import re
from collections.abc import Iterable
from typing import TYPE_CHECKING, cast

import pandas as pd

from pm_mle.core.options import Options
from pm_mle.core.text import printable
from pm_mle.display.overview import Overview

if TYPE_CHECKING:
    from pm_mle.result import Fit

_COLUMNS = {
    "estimate": "b",
    "std_error": "se",
    "statistic": "t",
    "p_value": "p",
    "conf_low": "ci95l",
    "conf_high": "ci95u",
}
_NUMBERS = {"N": "nobs", "ll": "loglik", "aic": "aic", "bic": "bic", "r2": "r_squared"}
# maketables writes the same label into every format, and does not escape it for LaTeX. So the
# characters that LaTeX would run are spelt in a way that reads well in Word and HTML too.
_SPELT = str.maketrans(
    {"\\": "/", "{": "(", "}": ")", "^": "**", "~": "-", "&": " and ", "%": " percent "}
    | {"#": " no. ", "$": " dollars "}
)
_PART = r"[\w|. ]+(\[[^][()]+\])?"
_PLAIN_METHOD = "Maximum likelihood"


def _text(label: str) -> str:
    """A label that is only text. Plain names keep their underscores, for ``labels=`` to find."""
    if (spelt := printable(label).translate(_SPELT)) != label:
        spelt = re.sub(r"(?<=[ \[(]) +| +(?=[\])]|$)|^ +|(?<=\[T\.) +", "", spelt)
    # maketables relabels the name before a plain level, and nothing in any other label.
    if not re.fullmatch(rf"{_PART}(:{_PART})*", spelt):
        return _shown(spelt)
    return re.sub(r"\[[^]]*\]", lambda level: _shown(level[0]), spelt)


def _shown(name: str) -> str:
    return name.replace("_", " ").strip() or "-"


def _distinct(labels: Iterable[str]) -> list[str]:
    found: dict[str, None] = {}
    for label in labels:
        while label in found:
            label = re.sub(r"\]?$", lambda end: f"'{end[0]}", label, count=1)
        found[label] = None
    return list(found)


class PlugIn:
    """The attributes by which ``maketables.ETable`` knows a model. They are those of `Fit`."""

    _options: Options

    @property
    def _overview(self) -> Overview:
        raise NotImplementedError

    @property
    def __maketables_coef_table__(self) -> pd.DataFrame:
        table = cast("Fit", self).summary()[list(_COLUMNS)].rename(columns=_COLUMNS)
        return table.set_axis(pd.Index(_distinct(map(_text, table.index)), name="Coefficient"))

    @property
    def __maketables_depvar__(self) -> str:
        subject = self._overview.title.partition(": ")[2]
        response = subject.partition("~")[0] if "~" in subject else subject.rpartition(" (")[0]
        return _text(response.strip().strip("`"))

    @property
    def __maketables_var_labels__(self) -> dict[str, str]:
        labels = self.__maketables_coef_table__.index
        names = {name for label in labels for name in re.sub(r"\[[^]]*\]", "", label).split(":")}
        names.add(self.__maketables_depvar__)
        return {name: _shown(name) for name in names if "_" in name}

    def __maketables_stat__(self, key: str) -> float | str | None:
        fit = cast("Fit", self)
        if key in _NUMBERS:
            return value if math.isfinite(value := getattr(fit, _NUMBERS[key])) else None
        if key == "se_type":
            return self._errors
        if key == "method":
            return self._method
        kinds = dict.fromkeys(_shown(finding.kind) for finding in fit.findings)
        return ", ".join(kinds) or None if key == "findings" else None

    @property
    def __maketables_stat_labels__(self) -> dict[str, str]:
        return {"method": "Method", "findings": "Findings"}

    @property
    def __maketables_default_stat_keys__(self) -> list[str]:
        """A reader has to see whatever makes one column unlike the others, or doubtful."""
        unusual = [key for key in ("r2", "se_type", "findings") if self.__maketables_stat__(key)]
        return ["N", "ll", "aic", *["method"] * (self._method != "ML"), *unusual]

    @property
    def _method(self) -> str:
        method = self._overview.title.partition(": ")[0]
        return "REML" if "REML" in method else "ML" if method == _PLAIN_METHOD else method

    @property
    def _errors(self) -> str | None:
        if (clusters := self._options["clusters"]) is not None:
            return f"by: {_shown(_text(clusters))}" if isinstance(clusters, str) else "clustered"
        kind: str | None = self._options["cov_type"]
        return kind or ("sandwich" if self._options.get("sampling_weights") else None)
