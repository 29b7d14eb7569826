"""What a builder leaves on its model, so that other tables can be read in the same way."""

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any, Protocol

from pm_mle.core.arrays import Array

# The attribute of the observed variable's tag that holds the recipe. Tags survive model copies.
RECIPE_TAG = "pm_mle_recipe"
# What Bambi adds to the name of a grouping, for that of its dimension.
FACTOR_DIM = "__factor_dim"
# How the note begins that names a factor, and after a colon its baseline.
REFERENCE = "Reference level of "


@dataclass(frozen=True)
class Rows:
    """A table, turned into the values of a model's data containers."""

    arrays: dict[str, Array]
    # The table's own row labels, and which of its rows were complete.
    index: Any
    kept: Array
    missing: dict[str, int] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    # The table itself, for columns that the model does not use, such as clusters.
    source: Any = None
    # The complete rows of the columns that were read, as they were then.
    columns: dict[str, Any] = field(default_factory=dict)
    # For the dimension of each random effect, the groups that these rows have.
    groups: dict[str, "Groups"] = field(default_factory=dict)


@dataclass(frozen=True)
class Groups:
    """The distinct combinations of some columns, as a pd.MultiIndex."""

    members: Any

    @property
    def labels(self) -> tuple[Any, ...]:
        """The groups as the coordinates of a model."""
        if self.members.nlevels == 1:
            return tuple(self.members.get_level_values(0).tolist())
        return tuple(":".join(map(str, group)) for group in self.members.tolist())


@dataclass(frozen=True)
class Term:
    """One term of a linear formula: its factors, and the places of its coefficients."""

    factors: frozenset[str]
    places: tuple[int, ...]
    # The table's columns that its factors read, and those that they take as they stand.
    columns: frozenset[str]
    bare: frozenset[str]


@dataclass(frozen=True)
class Origin:
    """Where a formula comes from, which decides how it is read."""

    # False for a file from release 0.1, which had formulaic's operators and Python's logic.
    as_r: bool = True
    # By the text of each call such as scale(x), its centre, scale, knots or levels.
    learnt: dict[str, dict[str, Any]] = field(default_factory=dict)
    # The terms of a file are vetted before they are run.
    from_file: bool = False


@dataclass(frozen=True)
class Call:
    """How a builder was called with a formula: its name, and its arguments other than the data."""

    builder: str
    arguments: dict[str, Any]
    origin: Origin


class Recipe(Protocol):
    """A builder's way from a table to its model's data."""

    @property
    def rows(self) -> Rows:
        """The table that the model was built from."""

    @property
    def frame(self) -> Any:
        """The Dask frame of which that table is a sample; None if it is all the rows."""

    @property
    def columns(self) -> list[str]:
        """The columns that a fit reads."""

    @property
    def description(self) -> str:
        """The formula, or the callable's signature."""

    @property
    def call(self) -> Call | None:
        """The call that would build the model again from its table; None for a callable."""

    @property
    def coefficients(self) -> str | None:
        """The vector whose elements go by their column names."""

    @property
    def parameters(self) -> tuple[str, ...]:
        """The builder's own variables, which are never latent."""

    @property
    def latent(self) -> tuple[str, ...]:
        """Its standardised random effects."""

    @property
    def levels(self) -> tuple[Any, ...]:
        """The levels of the response, if it has some."""

    @property
    def link(self) -> str | None:
        """The link that f was given; None for one of Bambi's that the family here lacks."""

    @property
    def variables(self) -> frozenset[str]:
        """The names of all that the builder put in the model."""

    @property
    def terms(self) -> dict[str, Term]:
        """A linear formula's terms, without the intercept."""

    @property
    def covariates(self) -> dict[str, bool]:
        """The columns that f uses, each with whether it is used as levels."""

    def covariates_of(self, containers: Collection[str]) -> dict[str, bool]:
        """The same, with those of any auxiliary formula whose data are among some containers."""

    def columns_of(self, containers: Collection[str]) -> list[str]:
        """The columns that some data containers are computed from, offsets and groups included."""

    def require_listed_terms(self) -> None:
        """Raise if the formula has a term that would not be rebuilt from a file."""

    def require_rowwise(self, rows: Rows) -> None:
        """Raise if, in some rows that ``read`` gave, a term depends on the other rows."""

    def read(self, data: Any, needed: Collection[str] | None, fitted: Rows | None = None) -> Rows:
        """Read another table with the same levels and knots.

        ``needed`` names the data containers of a prediction, and is None for a fit. A fit finds
        its own groups, and a prediction has those of the ``fitted`` rows.
        """
