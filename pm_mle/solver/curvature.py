"""Second derivatives, and their eigenvalues in units that make coordinates comparable."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy.linalg

from pm_mle.core.arrays import Array

# Eigenvalues below these fractions of the largest are rounding error. A root carries twice the
# digits of the matrix: a tenth-degree polynomial in raw powers reaches 1e-20 and is still regular.
_ROOT_FLOOR = 1e-24
_MATRIX_FLOOR = 1e-13


@dataclass(frozen=True)
class Spectrum:
    """Eigenvalues of a curvature over the free coordinates, each divided by its scale."""

    values: Array
    # One column for each eigenvalue, with a row for every coordinate; zero where it is not free.
    vectors: Array
    scale: Array
    floor: float

    @property
    def firm(self) -> Array:
        """Which eigenvalues are positive beyond rounding error."""
        return self.values > self.floor

    @property
    def directions(self) -> Array:
        """The eigenvectors in the original units."""
        return np.asarray(self.vectors / self.scale[:, None])

    @property
    def whitening(self) -> Array:
        """Firm directions of unit curvature; times its transpose, a generalised inverse."""
        return np.asarray(self.directions[:, self.firm] / np.sqrt(self.values[self.firm]))

    def components(self, gradient: Array) -> Array:
        return np.asarray((gradient / self.scale) @ self.vectors)


class Curvature:
    """A symmetric matrix, held as itself or, to keep more digits, as ``root.T @ root``."""

    def __init__(self, matrix: Array | None = None, *, root: Array | None = None) -> None:
        self.root = root
        if matrix is not None:
            self.matrix = matrix
        self._last: tuple[bytes, Spectrum] | None = None

    @cached_property
    def matrix(self) -> Array:
        assert self.root is not None
        return self.root.T @ self.root

    @cached_property
    def norms(self) -> Array:
        """Square roots of the diagonal's magnitudes."""
        if self.root is None:
            return np.asarray(np.sqrt(np.abs(np.diag(self.matrix))))
        return np.asarray(np.sqrt(np.einsum("ij,ij->j", self.root, self.root)))

    @cached_property
    def finite(self) -> bool:
        whole = self.root is not None or np.isfinite(self.matrix).all()
        return bool(whole and np.isfinite(self.norms).all())

    def along(self, step: Array) -> float:
        """The quadratic form ``step @ matrix @ step``."""
        if self.root is None:
            return float(step @ self.matrix @ step)
        return float(np.square(self.root @ step).sum())

    def between(self, directions: Array, step: Array) -> Array:
        """``directions.T @ matrix @ step``."""
        if self.root is None:
            return np.asarray(directions.T @ (self.matrix @ step))
        return np.asarray((self.root @ directions).T @ (self.root @ step))

    def __add__(self, other: "Curvature") -> "Curvature":
        if self.root is not None and other.root is not None:
            return Curvature(root=np.vstack([self.root, other.root]))
        return Curvature(self.matrix + other.matrix)

    def spectrum(self, free: Array, scale: Array | None = None) -> Spectrum:
        """Decompose over the free coordinates; by default scaled to a unit diagonal."""
        scale = self.norms if scale is None else scale
        scale = np.where(free & (scale > 0), scale, 1.0)
        key, last = free.tobytes() + scale.tobytes(), self._last
        if last is None or last[0] != key:
            last = self._last = (key, self._decompose(free, scale))
        return last[1]

    def _decompose(self, free: Array, scale: Array) -> Spectrum:
        count, kept = int(free.sum()), scale[free]
        vectors = np.zeros((len(free), count))
        if count == 0:
            return Spectrum(np.zeros(0), vectors, scale, 0.0)
        if self.root is None:
            scaled = self.matrix[np.ix_(free, free)] / kept / kept[:, None]
            values, vectors[free] = np.linalg.eigh(scaled)
            floor = _MATRIX_FLOOR
        else:
            scaled = self.root[:, free] / kept
            singular, right = _svd(scaled)
            values = np.zeros(count)
            values[: len(singular)] = singular**2
            vectors[free] = right.T
            floor = _ROOT_FLOOR
        return Spectrum(values, vectors, scale, floor * float(np.abs(values).max()))


def _svd(matrix: Array) -> tuple[Array, Array]:
    full = matrix.shape[0] < matrix.shape[1]
    try:
        return np.linalg.svd(matrix, full_matrices=full)[1:]
    except np.linalg.LinAlgError:
        # Divide and conquer fails on rare matrices that the QR iteration handles.
        _, singular, right = scipy.linalg.svd(matrix, full_matrices=full, lapack_driver="gesvd")
        return singular, right
