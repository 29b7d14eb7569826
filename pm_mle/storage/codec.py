"""Values to JSON and pools of numbers, and back. Only the kinds listed here can be made."""

import json
import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import fields
from enum import Enum
from typing import Any, Literal

import numpy as np

from pm_mle.core.arrays import Array
from pm_mle.core.findings import Finding, Kind
from pm_mle.core.parameters import Parameters, Variable
from pm_mle.core.tally import Tally
from pm_mle.display.record import Record
from pm_mle.estimation.estimate import Covariance, Residual
from pm_mle.estimation.information import Information
from pm_mle.estimation.optimum import Optimum
from pm_mle.inference.approximation import Approximation
from pm_mle.inference.sigma import TabulatedSigma
from pm_mle.inference.tangent import Tangent
from pm_mle.solver import Box, Quadratic, Solution, Status
from pm_mle.storage.fingerprint import Fingerprint
from pm_mle.storage.forms import FORMS, form_of
from pm_mle.storage.formula import Formula
from pm_mle.storage.priors import Prior
from pm_mle.storage.setup import FittedRows, Setup

type Json = bool | int | float | str | Sequence[Json] | Mapping[str, Json] | None
type _Order = Literal["C", "F"]

# These keys, and the names of these classes' fields and members, are part of the file format.
# A new field needs a default, for the files that lack it.
CLASSES: dict[str, Any] = {
    "approximation": Approximation,
    "box": Box,
    "covariance": Covariance,
    "finding": Finding,
    "fingerprint": Fingerprint,
    "formula": Formula,
    "information": Information,
    "kind": Kind,
    "optimum": Optimum,
    "parameters": Parameters,
    "prior": Prior,
    "quadratic": Quadratic,
    "record": Record,
    "residual": Residual,
    "rows": FittedRows,
    "setup": Setup,
    "sigma": TabulatedSigma,
    "solution": Solution,
    "status": Status,
    "tally": Tally,
    "tangent": Tangent,
    "variable": Variable,
}
_TAGS = {kind: tag for tag, kind in CLASSES.items()}


def encode(value: object) -> tuple[bytes, dict[str, Array]]:
    """Strict JSON in ASCII, and the numbers of its arrays, laid end to end by type."""
    encoder = _Encoder()
    text = json.dumps(encoder(value), allow_nan=False, separators=(",", ":")).encode()
    return text, {name: np.concatenate(parts) for name, parts in encoder.pools.items()}


def decode(text: bytes, pools: Mapping[str, Array]) -> Any:
    return _decoded(json.loads(text), pools)


class _Encoder:
    """Anything that JSON lacks becomes an object with one key, which names its kind."""

    def __init__(self) -> None:
        self.pools: dict[str, list[Array]] = defaultdict(list)
        self._filled: dict[str, int] = defaultdict(int)
        # An array that is met again is stored once. Holding it keeps its id from being reused.
        self._seen: dict[int, tuple[Array, Json]] = {}

    def __call__(self, value: Any) -> Json:
        if value is None or type(value) in (str, int, bool):
            plain: Json = value
            return plain
        if (tag := _TAGS.get(type(value))) is not None:
            if isinstance(value, Enum):
                return {tag: value.name}
            return {tag: {f.name: self(getattr(value, f.name)) for f in fields(value)}}
        if isinstance(value, np.generic) and value.dtype.kind in "biufU":
            return self(float(value) if value.dtype.kind == "f" else value.item())
        if isinstance(value, float):
            return value if math.isfinite(value) else {"float": str(value)}
        if isinstance(value, list):
            return list(map(self, value))
        if isinstance(value, tuple):
            return {"tuple": list(map(self, value))}
        if isinstance(value, dict):
            return {"map": {str(key): self(each) for key, each in value.items()}}
        if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
            if id(value) not in self._seen:
                self._seen[id(value)] = value, self._pooled(value)
            return self._seen[id(value)][1]
        tag, parts = form_of(value)
        return {tag: list(map(self, parts))}

    def _pooled(self, array: Array) -> dict[str, Json]:
        # Keeping the order in memory keeps the last digit of sums over the array.
        order: _Order = "F" if array.flags.f_contiguous and array.ndim > 1 else "C"
        pool = _pool_of(array.dtype)
        first = self._filled[pool]
        if array.size:
            self.pools[pool].append(array.astype(pool, copy=False).ravel(order))
            self._filled[pool] += array.size
        place: Json = {
            "dtype": array.dtype.name,
            "shape": array.shape,
            "order": order,
            "first": first,
        }
        return {"array": place}


def _pool_of(dtype: np.dtype[np.generic]) -> str:
    return {"b": "int8", "f": "float64"}.get(dtype.kind, dtype.name)


def _decoded(node: Any, pools: Mapping[str, Array]) -> Any:
    if isinstance(node, list):
        return [_decoded(each, pools) for each in node]
    if not isinstance(node, dict):
        return node
    ((tag, body),) = node.items()
    if tag == "float":
        return float(body)
    if tag == "tuple":
        return tuple(_decoded(body, pools))
    if tag == "map":
        return {key: _decoded(each, pools) for key, each in body.items()}
    if tag == "array":
        return _unpooled(pools, **body)
    if tag in FORMS:
        return FORMS[tag].join(*_decoded(body, pools))
    if issubclass(kind := CLASSES[tag], Enum):
        return kind[body]
    # A later release may have added fields.
    return kind(**{f.name: _decoded(body[f.name], pools) for f in fields(kind) if f.name in body})


def _unpooled(
    pools: Mapping[str, Array], dtype: str, shape: list[int], order: _Order, first: int
) -> Array:
    if (kind := np.dtype(dtype)).kind not in "biuf":
        raise TypeError(f"an array cannot be of type {dtype!r}")
    size = math.prod(shape)
    flat = pools[_pool_of(kind)][first : first + size] if size else np.zeros(0)
    return flat.astype(kind).reshape(shape, order=order)
