"""The options that commands share. Their docstrings are the help."""

from dataclasses import dataclass
from typing import Annotated, Literal

from cyclopts import Group, Parameter

from pm_mle.tables.files.reading import Reading

# The auxiliary parameters that have an option of their own. --auxiliary gives any other.
AUXILIARY = ("sigma", "alpha", "psi", "nu", "kappa", "threshold")


def _flattened(title: str, place: int) -> Parameter:
    return Parameter(name="*", group=Group(title, sort_key=place), allow_leading_hyphen=True)


@dataclass(frozen=True, kw_only=True)
class Declaring:
    """The arguments of the builders.

    Parameters
    ----------
    family
        The response's distribution, such as gaussian for a measurement, bernoulli for yes or no,
        poisson for a count, weibull for a time or cumulative for a rating. A formula needs it,
        and without it the command lists them all.
    params
        The parameters of an arithmetic formula: names, as in a,b,c, or NAME=START or NAME=PRIOR, as
        in k=0.1 or 'k=HalfNormal(1)'. Can be repeated.
    vary
        NAME=COLUMN, for one value of a parameter in each level, as in ec50=compound; or
        NAME=FORMULA, as in 'top=~ 1 + (1 | plate)'. Can be repeated.
    sigma
        A known σ, as a number or a column; or '~ x' for a linear log σ; or arithmetic in --params
        and the fitted mean, as in 's * mu^p'. By default one σ is estimated.
    alpha
        The shape of a negative binomial, gamma or Weibull, in the forms of --sigma.
    psi
        With extra zeros, the chance of the count part, in the forms of --sigma. A formula is for
        its logit.
    nu
        The degrees of freedom of a t, in the forms of --sigma.
    kappa
        The precision of a beta, in the forms of --sigma.
    threshold
        Known thresholds between ordered levels, as in -1,0.5; or '~ x' to let x move each one.
    auxiliary
        NAME=VALUE, for any auxiliary parameter, as in 'alpha=~ x'. Can be repeated.
    levels
        The response's levels, lowest first, as in low,medium,high. If they have no order, the
        first is the reference.
    censored
        A column or arithmetic, as in '1 - status': 1 or right if the true value is at least the
        response, -1 or left if at most, and 0 or none if it is exact.
    weights
        A column w, for errors of σ/√w. See also --freq-weights and --sampling-weights.
    offset
        A number, a column or arithmetic on columns, added to the predictor.
    link
        What the formula gives, such as log, logit, probit, cloglog or identity. Each family has a
        default, but an arithmetic formula has to name it where identity is another choice.
    trials
        A number or a column. The response then counts successes.
    success
        The level that counts as 1. Not needed for 0/1, no/yes or false/true.
    priors
        flat, weak, or LABEL=PRIOR, as in 'age=Normal(0, 1)', which can be repeated. By default
        weak if a linear formula's posterior is sampled, and otherwise flat.
    """

    family: str | None = None
    params: Annotated[tuple[str, ...], Parameter(alias="--param")] = ()
    vary: tuple[str, ...] = ()
    sigma: str | None = None
    alpha: str | None = None
    psi: str | None = None
    nu: str | None = None
    kappa: str | None = None
    threshold: str | None = None
    auxiliary: tuple[str, ...] = ()
    levels: tuple[str, ...] = ()
    censored: str | None = None
    weights: str | None = None
    offset: str | None = None
    link: str | None = None
    trials: str | None = None
    success: str | None = None
    priors: Annotated[tuple[str, ...], Parameter(alias="--prior")] = ()


@dataclass(frozen=True, kw_only=True)
class Fitting:
    """The arguments of ``fit``.

    Parameters
    ----------
    fixed
        LABEL=VALUE, to hold instead of estimating. Can be repeated.
    initvals
        LABEL=VALUE, to start from. Can be repeated.
    penalty
        firth; prior, for the MAP; or the variables whose priors are kept.
    freq_weights
        A column of whole numbers: how many observations each row stands for.
    sampling_weights
        A column of survey weights: the inverse of each row's chance of being in the sample.
    cov_type
        The covariance behind the standard errors.
    clusters
        A column that groups the rows, for clustered standard errors.
    starts
        Search from this many starting points.
    max_iter
        The most iterations from one start.
    potentials
        What a model file's Potentials belong to: likelihood, prior, or NAME=either for each.
    latent
        A model file's latent variables, or "none".
    quadrature_points
        Points for each random effect of a group; 1 is Laplace's method. By default, enough.
    reml
        Fit a linear mixed model by restricted maximum likelihood.
    seed
        The seed for restarts and for sampling. By default 0.
    scheduler
        For Parquet data, what sums over the rows: threads, synchronous, processes, or the address
        of a Dask scheduler. By default threads for a folder.
    """

    fixed: tuple[str, ...] = ()
    initvals: tuple[str, ...] = ()
    penalty: tuple[str, ...] = ()
    freq_weights: str | None = None
    sampling_weights: str | None = None
    cov_type: Literal["expected", "observed", "hc0", "hc1", "hc2", "hc3", "cluster"] | None = None
    clusters: str | None = None
    starts: int | None = None
    max_iter: int | None = None
    potentials: tuple[str, ...] = ()
    latent: tuple[str, ...] = ()
    quadrature_points: int | None = None
    reml: bool = False
    seed: int = 0
    scheduler: str | None = None


@dataclass(frozen=True, kw_only=True)
class Sampling:
    """The arguments of ``sample``.

    Parameters
    ----------
    draws
        The number of draws in each chain. By default 1000.
    chains
        The number of chains. By default 4.
    sampler
        The default, auto, tries a fast, exact sampler before NUTS.
    """

    draws: int = 1000
    chains: int = 4
    sampler: Literal["auto", "nuts"] = "auto"


@dataclass(frozen=True, kw_only=True)
class Showing:
    """What to do with a fit.

    Parameters
    ----------
    json
        Print the results as JSON.
    save
        Store the fit, and any posterior, in this NetCDF file.
    exponentiate
        Show exp(estimate) too, such as odds ratios.
    profile
        Show profile likelihood intervals too.
    ci_prob
        The level of the intervals that are printed. By default 0.95.
    """

    json: bool = False
    save: str | None = None
    exponentiate: bool = False
    profile: bool = False
    ci_prob: float = 0.95


DeclaringOptions = Annotated[Declaring, _flattened("The model", 1)]
FittingOptions = Annotated[Fitting, _flattened("Fitting", 2)]
SamplingOptions = Annotated[Sampling, _flattened("Sampling", 3)]
ShowingOptions = Annotated[Showing, _flattened("Results", 4)]
ReadingOptions = Annotated[Reading, _flattened("Reading the data", 5)]
