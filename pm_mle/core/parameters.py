"""The labelled parameters of a model, laid out in one flat vector on their natural scale."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from pm_mle.core.arrays import Array
from pm_mle.core.errors import ArgumentError, suggestion


@dataclass(frozen=True)
class Variable:
    """One free variable of the model: a scalar or an array of parameters."""

    name: str
    coords: dict[str, tuple[Any, ...]]
    labels: tuple[str, ...]
    # Labels as ArviZ prints them, which differ for a linear formula's coefficients.
    arviz_labels: tuple[str, ...]

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(len(values) for values in self.coords.values())


@dataclass(frozen=True)
class Parameters:
    """Variables in their order of declaration."""

    variables: tuple[Variable, ...]

    @cached_property
    def labels(self) -> list[str]:
        return [label for variable in self.variables for label in variable.labels]

    @cached_property
    def _index(self) -> pd.Index:
        return pd.Index(self.labels)

    def series(self, values: Array, name: str) -> pd.Series:
        """A copy of some values, by label."""
        # Making an index of text takes longer than the series. A view has a name of its own.
        return pd.Series(values.copy(), self._index.view(), name=name, copy=False)

    @cached_property
    def spans(self) -> dict[str, slice]:
        """Where each variable lies in the flat vector."""
        ends = np.cumsum([len(variable.labels) for variable in self.variables])
        return {
            variable.name: slice(int(end) - len(variable.labels), int(end))
            for variable, end in zip(self.variables, ends, strict=True)
        }

    @cached_property
    def _positions(self) -> dict[str, Array]:
        positions = {}
        for variable in self.variables:
            span = self.spans[variable.name]
            indices = np.arange(span.start, span.stop)
            positions[variable.name] = indices.reshape(variable.shape)
            positions.update(zip(variable.arviz_labels, indices, strict=True))
        return positions | dict(zip(self.labels, np.arange(len(self.labels)), strict=True))

    def positions(self, name: str, argument: str) -> Array:
        """The places of a variable or of one label in the flat vector, in its own shape."""
        if name not in self._positions:
            names = [*self.labels, *self.spans]
            raise ArgumentError(
                f"{argument} names {name!r}, which is not a parameter of the likelihood. "
                + suggestion(name, names)
            )
        return np.asarray(self._positions[name])

    def select(self, var_names: str | Iterable[str] | None) -> Array:
        """The places of the named variables and labels, or of all."""
        if var_names is None:
            return np.arange(len(self.labels))
        names = [var_names] if isinstance(var_names, str) else var_names
        found = [index for name in names for index in self.positions(name, "var_names").flat]
        return np.array(list(dict.fromkeys(found)), dtype=int)

    def flatten(self, values: Mapping[str, ArrayLike], argument: str) -> Array:
        """A flat vector from values by variable or label; NaN where none was given."""
        if not hasattr(values, "items"):
            raise ArgumentError(f"{argument} must map parameter names to values.")
        flat = np.full(len(self.labels), np.nan)
        for key, value in values.items():
            name = getattr(key, "name", key)
            places = self.positions(name, argument)
            try:
                flat[places] = np.broadcast_to(np.asarray(value, dtype=float), places.shape)
            except (TypeError, ValueError):
                wanted = f"numbers of shape {places.shape}" if places.ndim else "one number"
                raise ArgumentError(
                    f"{argument}[{name!r}] must be {wanted}, not {value!r}."
                ) from None
            if not np.isfinite(flat[places]).all():
                raise ArgumentError(f"{argument}[{name!r}] must be finite, not {value!r}.")
        return flat

    def unflatten(self, flat: Array) -> dict[str, Array]:
        """Values by variable."""
        return {v.name: flat[self.spans[v.name]].reshape(v.shape) for v in self.variables}

    def named(self, chosen: Array) -> tuple[str, ...]:
        """The labels at which a mask is true."""
        return tuple(self.labels[index] for index in np.flatnonzero(chosen))
