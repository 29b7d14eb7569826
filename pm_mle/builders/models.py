"""The builders. Each only writes a PyMC model."""

from collections.abc import Callable, Mapping
from typing import Any

import pymc as pm

from pm_mle.builders.assembly import assemble
from pm_mle.builders.draft import Draft
from pm_mle.builders.params import ParamsLike
from pm_mle.core.errors import require_choice
from pm_mle.families.registry import FAMILIES
from pm_mle.tables.table import TableLike


def regression(
    f: str | Callable[..., Any],
    data: TableLike,
    *,
    family: str,
    response: str | None = None,
    params: ParamsLike | None = None,
    vary: Mapping[str, str] | None = None,
    link: str | None = None,
    offset: float | str | None = None,
    censored: str | None = None,
    priors: str | Mapping[str, Any] = "flat",
    **auxiliary: Any,
) -> pm.Model:
    """Build the PyMC model of a regression in any family.

    Parameters
    ----------
    f, data, response, params, vary, offset, censored, priors
        As in `gaussian`.
    family
        The distribution of the response, such as ``"poisson"``, ``"negativebinomial"``, ``"beta"``,
        ``"weibull"``, ``"cumulative"`` or ``"categorical"``. The manual lists them all.
    link
        What f gives. By default it is the log of a positive mean, the logit of a proportion, or
        the location. Where ``"identity"`` is a choice too, a nonlinear f must name its link.
    **auxiliary
        The family's other parameters, such as ``alpha`` or ``psi``. By default each is estimated.
        A number or a column gives known values, and a formula such as ``"~ x"`` makes its log (or
        for ``psi`` its logit) linear. Arithmetic may use ``params``, and ``mu`` for the inverse
        link of f. The arguments of `gaussian` and `bernoulli` go here too.

    Returns
    -------
    pymc.Model
        An ordinary model, for `fit`, `sample` or anything in PyMC.

    Examples
    --------
    >>> model = regression("y ~ x", {"x": [1, 2, 3, 4], "y": [0, 2, 3, 7]}, family="poisson")
    """
    require_choice("family", family, FAMILIES)
    draft = Draft(
        f, data, response, params, vary, offset, priors, FAMILIES[family], censored, auxiliary
    )
    draft.record("regression", family=family, link=link, censored=censored, **auxiliary)
    return assemble(draft, FAMILIES[family], link, censored, auxiliary)


def gaussian(
    f: str | Callable[..., Any],
    data: TableLike,
    *,
    response: str | None = None,
    params: ParamsLike | None = None,
    vary: Mapping[str, str] | None = None,
    sigma: float | str | None = None,
    weights: str | None = None,
    offset: float | str | None = None,
    censored: str | None = None,
    priors: str | Mapping[str, Any] = "flat",
) -> pm.Model:
    """Build the PyMC model y_i ~ Normal(f(x_i), σ_i).

    Parameters
    ----------
    f
        A linear formula, ``"y ~ x + C(g)"``. With ``params``, an arithmetic one,
        ``"rate ~ vmax * conc / (k + conc)"``. With ``params`` and ``response``, a callable whose
        arguments are named after columns and parameters.
    data
        A pandas, Polars or Arrow table, or a dict of arrays. Rows with a missing value in a column
        that the model uses are left out. A model of a Dask frame serves `fit` alone.
    response
        The response column of a callable.
    params
        For each parameter, a starting value (its prior is then flat) or a ``.dist()``, which
        gives its prior, its support and its start. A list of names gives each a start of 1. If one
        is called ``sigma``, the errors' σ is labelled ``sigma_``.
    vary
        For some of ``params``, how they differ between rows. A column's name gives one value for
        each of its levels, labelled as ``ec50[A]``. A formula such as ``"~ x + (1 | plate)"``
        gives a linear model.
    sigma
        By default one σ is estimated. A number or a column gives known σ_i, which are never
        rescaled. A formula such as ``"~ x"`` makes log σ_i linear. Arithmetic in ``params``,
        columns and the fitted mean ``mu``, such as ``"s * mu^p"``, is σ_i itself. A formula f that
        has none of ``params`` is then linear.
    weights
        A column w for errors known up to a factor: σ_i = σ/√w_i.
    offset
        A number, a column or arithmetic on columns, added to f.
    censored
        A column, or arithmetic on columns such as ``"1 - status"``, that says of each row whether
        its response is only an upper limit (-1 or ``"left"``), is exact (0 or ``"none"``), or is
        only a lower limit (1 or ``"right"``).
    priors
        For a linear formula's coefficients and for σ: ``"flat"``, ``"weak"``, or a ``.dist()`` for
        each of some labels, the rest being flat.

    Returns
    -------
    pymc.Model
        An ordinary model, for `fit`, `sample` or anything in PyMC.

    Examples
    --------
    >>> model = gaussian("y ~ x", {"x": [1, 2, 3, 4], "y": [1.9, 4.2, 5.8, 8.1]})
    """
    family, own = FAMILIES["gaussian"], {"sigma": sigma, "weights": weights}
    draft = Draft(f, data, response, params, vary, offset, priors, family, censored, own)
    draft.record("gaussian", **own, censored=censored)
    return assemble(draft, family, None, censored, own)


def bernoulli(
    f: str | Callable[..., Any],
    data: TableLike,
    *,
    response: str | None = None,
    params: ParamsLike | None = None,
    vary: Mapping[str, str] | None = None,
    link: str | None = None,
    trials: int | str | None = None,
    success: Any = None,
    offset: float | str | None = None,
    priors: str | Mapping[str, Any] = "flat",
) -> pm.Model:
    """Build the PyMC model y_i ~ Bernoulli(p_i), or its binomial form, with link(p_i) = f(x_i).

    Parameters
    ----------
    f, data, response, params, vary, offset, priors
        As in `gaussian`.
    link
        ``"logit"``, ``"probit"``, ``"cloglog"``, ``"log"``, or ``"identity"`` if f is p itself.
        A linear formula defaults to logit; any other f must name its link.
    trials
        A number or a column. The response then counts successes.
    success
        The level that counts as 1. It is not needed for 0/1, booleans, no/yes, false/true or an
        ordered category of two levels.

    Returns
    -------
    pymc.Model
        An ordinary model, for `fit`, `sample` or anything in PyMC.

    Examples
    --------
    >>> model = bernoulli("y ~ x", {"x": [1, 2, 3, 4, 5], "y": [0, 1, 0, 1, 1]}, priors="weak")
    """
    family, own = FAMILIES["bernoulli"], {"trials": trials, "success": success}
    draft = Draft(f, data, response, params, vary, offset, priors, family, None, own)
    draft.record("bernoulli", link=link, **own)
    return assemble(draft, family, link, None, own)
