"""Second derivatives, and their eigenvalues in units that make coordinates comparable."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pm_mle.core.arrays import Array, is_all
from pm_mle.core.linalg import eigh, svd

# Eigenvalues below these fractions of the largest are rounding error. Those of a matrix are
# accurate to about ε = 2.2e-16 of the largest, and 1e-13 leaves a margin. Those of a root are
# squared singular values, so its floor is a singular value of 1e-12. A tenth-degree polynomial in
# raw powers reaches 1e-20 and is still regular.
_ROOT_FLOOR = 1e-24
_MATRIX_FLOOR = 1e-13
# Condition numbers above which `refined` recomputes the small eigenvalues. A condition number of
# 10ᵏ costs k of a float's 16 digits, so these leave 6 for a step and 9 for a standard error.
STEP_CONDITION, ERROR_CONDITION = 1e10, 1e7
# A negative eigenvalue counts as a way down only beyond this fraction of the largest (or of 1, if
# that is more). Smaller ones come from a not quite zero gradient on a curved ridge.
NEGATIVE = 1e-7


@dataclass(frozen=True)
class Spectrum:
    """The decomposition D⁻¹HD⁻¹ = V Λ Vᵀ of a curvature H over the free coordinates.

    D is the diagonal matrix of ``scale``, V is ``vectors`` and Λ holds ``values``. Eigenvalues up
    to ``floor`` cannot be told from zero.
    """

    values: Array
    # One column for each eigenvalue, with a row for every coordinate; zero where it is not free.
    # That of a `Bordered` is a `Structured`, and so is whatever is made from it.
    vectors: Array
    scale: Array
    floor: float
    # Whether the values are squared singular values, and so have twice the digits.
    rooted: bool = False

    @property
    def positive(self) -> Array:
        """Which eigenvalues are positive beyond rounding error."""
        return self.values > self.floor

    @property
    def directions(self) -> Array:
        """The eigenvectors in the original units."""
        directions: Array = self.vectors / self.scale[:, None]
        return directions

    @property
    def whitening(self) -> Array:
        """W = D⁻¹V / √Λ for the positive Λ, so that WᵀHW = I and WWᵀ is a generalised inverse."""
        whitening: Array = self.directions[:, self.positive] / np.sqrt(self.values[self.positive])
        return whitening

    def components(self, gradient: Array) -> Array:
        """The slope along each of ``directions``: VᵀD⁻¹g for the gradient g."""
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
            return np.asarray(np.sqrt(np.abs(self.matrix.diagonal())))
        return np.asarray(np.sqrt(np.vecdot(self.root.T, self.root.T)))

    @cached_property
    def finite(self) -> bool:
        whole = self.root is not None or is_all(np.isfinite(self.matrix))
        return whole and is_all(np.isfinite(self.norms))

    def along(self, step: Array) -> float:
        """The quadratic form ``step @ matrix @ step``."""
        if self.root is None:
            return float(step @ self.matrix @ step)
        change = self.root.dot(step)
        return float(change.dot(change))

    def between(self, directions: Array, step: Array) -> Array:
        """``directions.T @ matrix @ step``."""
        if self.root is None:
            return np.asarray(directions.T @ (self.matrix @ step))
        return np.asarray((self.root @ directions).T @ (self.root @ step))

    @property
    def precise(self) -> bool:
        """Whether it holds more digits than its matrix does."""
        return self.root is not None

    def __add__(self, other: "Curvature") -> "Curvature":
        if self.root is not None and other.root is not None:
            return Curvature(root=np.vstack([self.root, other.root]))
        total, axes = Curvature(self.matrix + other.matrix), np.eye(len(self.matrix))
        if not self.precise:
            return total
        return refined(total, lambda steps: self.between(axes, steps) + other.between(axes, steps))

    def spectrum(self, free: Array, scale: Array | None = None) -> Spectrum:
        """Decompose over the free coordinates; by default scaled to a unit diagonal."""
        scale = self.norms if scale is None else scale
        scale = np.where(free & (scale > 0), scale, 1.0)
        key, last = free.tobytes() + scale.tobytes(), self._last
        if last is None or last[0] != key:
            last = self._last = (key, self._decompose(free, scale))
        return last[1]

    def _decompose(self, free: Array, scale: Array) -> Spectrum:
        places = free.nonzero()[0]
        count, kept = len(places), scale[places]
        vectors = np.zeros((len(free), count))
        if count == 0:
            return Spectrum(np.zeros(0), vectors, scale, 0.0)
        if self.root is None:
            scaled = self.matrix.take(places, 0).take(places, 1) / kept / kept[:, None]
            values, vectors[places] = eigh(scaled)
        else:
            scaled = self.root.take(places, 1) / kept
            singular, right = svd(scaled)
            values = np.zeros(count)
            values[: len(singular)] = singular**2
            vectors[places] = right.T
        rooted = self.root is not None
        return Spectrum(values, vectors, scale, floor_of(values, rooted), rooted)

    def factor(self, scale: Array | None = None) -> Array:
        """A root R, with RᵀR for a matrix that has no negative eigenvalue."""
        spectrum = self.spectrum((self.norms if scale is None else scale) > 0, scale)
        return np.asarray((spectrum.vectors * np.sqrt(spectrum.values.clip(0))).T * spectrum.scale)

    def refined(
        self, product: Callable[[Array], Array], condition: float, scale: Array | None = None
    ) -> "Curvature":
        """See `refined`. A ``scale`` is that of a larger matrix, whose rounding error this has."""
        if self.precise or not self.finite:
            return self
        used = (self.norms if scale is None else scale) > 0
        spectrum = self.spectrum(used, scale)
        # 1e-300 avoids dividing by zero if all the eigenvalues are zero.
        largest = np.abs(spectrum.values).max(initial=1e-300 if scale is None else 1)
        sizes = np.abs(spectrum.values) / largest
        if sizes.min(initial=1) > 1 / condition or self.matrix[~used].any():
            return self
        weak = sizes < 1 / ERROR_CONDITION
        # In the basis B of eigenvectors divided by √|λ|, BᵀHB should be diagonal with entries ±1.
        # The rows and columns of the weak eigenvalues are replaced by what ``product`` gives.
        lengths = np.sqrt(np.maximum(np.abs(spectrum.values), _MATRIX_FLOOR * largest))
        basis, signs = spectrum.directions / lengths, np.sign(spectrum.values)
        if sizes[weak].max() < _MATRIX_FLOOR and _are_flat(basis, signs, weak, product):
            return self
        inner, columns = np.diag(signs), basis.T @ product(basis[:, weak])
        inner[:, weak], inner[weak] = columns, columns.T
        if not np.isfinite(inner).all():
            return self
        return Rebased((inner + inner.T) / 2, (spectrum.vectors * lengths).T * spectrum.scale)


def floor_of(values: Array, rooted: bool) -> float:
    """The size up to which some eigenvalues cannot be told from zero."""
    return (_ROOT_FLOOR if rooted else _MATRIX_FLOOR) * float(np.abs(values).max(initial=0))


def _are_flat(basis: Array, signs: Array, weak: Array, product: Callable[[Array], Array]) -> bool:
    """Whether some columns of a basis have no curvature to recover. One mixture tries them all."""
    mixture = basis[:, weak] @ np.random.default_rng(0).uniform(1, 2, (weak.sum(), 1))
    for _ in range(2):
        slopes = basis.T @ product(mixture)
        # The basis has magnified eigenvalues at the matrix's floor to 1, so an entry below this
        # ratio is below the root's floor too.
        if np.abs(slopes[weak]).max() < _ROOT_FLOOR / _MATRIX_FLOOR:
            return True
        # Rounding error has tilted the mixture towards the other columns.
        mixture = mixture - basis[:, ~weak] @ (signs[:, None] * slopes)[~weak]
    return False


class Rebased(Curvature):
    """``frame.T @ inner @ frame``, where ``inner`` is well conditioned and of any sign.

    The ill-conditioning, such as that between the coefficients of a year and its square, is all in
    the frame. Products taken through the frame are as accurate as those through a root RᵀR, but
    this form can also hold a matrix with negative eigenvalues, which has no root.
    """

    def __init__(self, inner: Array, frame: Array) -> None:
        super().__init__(frame.T @ inner @ frame)
        self._inner, self._frame = inner, frame

    @property
    def precise(self) -> bool:
        return True

    def along(self, step: Array) -> float:
        return float(self.between(step, step))

    def between(self, directions: Array, step: Array) -> Array:
        return np.asarray((self._frame @ directions).T @ self._inner @ (self._frame @ step))

    def _decompose(self, free: Array, scale: Array) -> Spectrum:
        plain = super()._decompose(free, scale)
        if not free.any() or plain.values[0] < -NEGATIVE * max(1.0, plain.values[-1]):
            # At a saddle, the way down matters more than the small eigenvalues.
            return plain
        # With frame = QT and Qᵀ inner Q = V Λ Vᵀ, the matrix is TᵀV Λ VᵀT. Any negative eigenvalue
        # is negligible here, so √|Λ| VᵀT serves as a root.
        orthonormal, triangle = np.linalg.qr(self._frame[:, free])
        values, vectors = np.linalg.eigh(orthonormal.T @ self._inner @ orthonormal)
        root = np.zeros((len(values), len(free)))
        root[:, free] = (vectors * np.sqrt(np.abs(values))).T @ triangle
        return Curvature(root=root)._decompose(free, scale)


def refined(
    curvature: Curvature, product: Callable[[Array], Array], condition: float = STEP_CONDITION
) -> Curvature:
    """A matrix H, with its small eigenvalues taken again if its condition number is too high.

    ``product`` gives HV for columns V without forming H, as Xᵀ(XV) does for XᵀX. Along an
    eigenvector v, the error of vᵀ(Hv) is then relative to the root of the eigenvalue, and so
    eigenvalues down to 1e-24 can be told from zero, and not only those down to 1e-13.
    """
    return curvature.refined(product, condition)
