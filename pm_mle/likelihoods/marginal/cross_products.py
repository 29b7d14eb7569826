"""All that a linear mixed model with one grouping needs of its rows: each group's cross-products.

Group g's rows have the covariance s W⁻¹ + Z Ψ Zᵀ, where Z has m columns. Write W^½ Z = Q R. Then
c = Qᵀ W^½ (y - Xβ) has the covariance V = s I + R Ψ Rᵀ, and what is left of the rows is noise of
variance s, whose squares sum to e. So, with n rows in G groups,

    value = Σ_g (cᵀV⁻¹c + log det V) / 2 + e / 2s + (n - Gm)/2 log s.

An iteration then costs groups, and no rows; see `expansion`.
"""

from dataclasses import dataclass, field, replace
from functools import cached_property, partial

import numpy as np

from pm_mle.core.arrays import Array, in_threads, map_blocks, row_blocks, sum_by
from pm_mle.families.terms import Order
from pm_mle.likelihoods.marginal.conditional import Affine
from pm_mle.likelihoods.marginal.loadings import Loadings
from pm_mle.likelihoods.marginal.nesting import Nesting
from pm_mle.likelihoods.marginal.variances import Variances
from pm_mle.likelihoods.predictors import Linear, Shared
from pm_mle.solver import Box, whitenings

_MAX_COLUMNS = 8
# Scaled cross-products with a smaller eigenvalue have too few digits.
_LEAST_EIGENVALUE = 1e-7
# What is left of a column within a group is rounding error below this share of its squares.
_DEPENDENT = 1e-12
# Cross-products within groups are the total's less those between, if that leaves them this share.
_LEAST_SHARE = 1e-4
_THREADED_ROWS = 200_000
_nothing = partial(np.zeros, 0)


@dataclass(frozen=True)
class _Bases:
    """Q and R for every group, by Gram-Schmidt within all of them at once."""

    groups: Array
    # Q's columns by row, before each group's is multiplied by its factor. Each may be one number.
    columns: list[Array]
    factors: Array
    triangles: Array

    @classmethod
    def of(cls, design: list[Array], groups: Array, count: int) -> "_Bases":
        size = len(design)
        found = cls(groups, [], np.zeros((size, count)), np.zeros((size, size, count)))
        for j, column in enumerate(design):
            for k, earlier in enumerate(found.columns):
                found.triangles[k, j] = found._summed(earlier, column) * found.factors[k]
                shares = (found.triangles[k, j] * found.factors[k]).take(groups)
                column = column - _times(earlier, shares)
            left = found._summed(column, column)
            kept = left > _DEPENDENT**2 * (left + np.square(found.triangles[:, j]).sum(axis=0))
            found.triangles[j, j] = np.sqrt(left) * kept
            found.factors[j] = kept / np.where(kept, found.triangles[j, j], 1)
            found.columns.append(column)
        return found

    def _summed(self, first: Array, second: Array) -> Array:
        """The sum of a product over each group's rows."""
        count, (short, long) = self.factors.shape[1], sorted([first, second], key=len)
        if len(long) == 1:
            return np.asarray(short * long * np.bincount(self.groups, minlength=count))
        if len(short) == 1:
            return np.asarray(short * sum_by(self.groups, long, count))
        # In blocks, the product never leaves the cache.
        totals = np.zeros(count)
        for rows in row_blocks(len(long), 1):
            np.add.at(totals, self.groups[rows], short[rows] * long[rows])
        return totals

    def project(self, columns: list[Array]) -> Array:
        """Qᵀ times each of some columns; by column of Q, that column and group."""
        pairs = [(own, column) for column in columns for own in self.columns]
        work = in_threads if len(self.groups) > _THREADED_ROWS else map
        sums = np.array([*work(lambda pair: self._summed(*pair), pairs)])
        return np.asarray(sums.reshape(len(columns), *self.factors.shape) * self.factors).swapaxes(
            0, 1
        )

    def add(self, amounts: Array, values: Array) -> None:
        """Add Q times some amounts, which are by column and group, to values by row."""
        amounts = np.ascontiguousarray(amounts * self.factors)

        def work(rows: slice) -> None:
            for column, own in zip(self.columns, amounts, strict=True):
                part = column if len(column) == 1 else column[rows]
                values[rows] += _times(part, own.take(self.groups[rows]))

        map_blocks(work, len(values), len(amounts), light=True)


def _times(factor: Array, values: Array) -> Array:
    return values if len(factor) == 1 and factor[0] == 1 else factor * values


@dataclass(frozen=True)
class CrossProducts:
    """Arrays that depend on y have an axis over members, each with responses of its own."""

    linear: Linear
    variances: Variances
    box: Box
    # W^½, which may be one number.
    roots: Array
    bases: _Bases
    # n - Gm, and the part of the value that known variances give.
    spare: float
    shift: float
    # XᵀWX, a whitening of it, and the least eigenvalue once it is scaled.
    total: Array
    whitening: Array
    least: float
    # QᵀW^½X, by column of Q, column of X and group; and the cross-products of what Q leaves of X.
    between: Array
    within: Array
    # The least-squares coefficients. They are taken out of y, which keeps its digits.
    origins: Array = field(default_factory=_nothing)
    # For what is left of y: QᵀW^½y, by column of Q, member and group; and within groups, its
    # products with X and its squares.
    projections: Array = field(default_factory=_nothing)
    products: Array = field(default_factory=_nothing)
    squares: Array = field(default_factory=_nothing)
    # The variance of the rows within groups, about their own best coefficients.
    noises: Array = field(default_factory=_nothing)

    @classmethod
    def of(cls, rows: Affine, nesting: Nesting, box: Box) -> "CrossProducts | None":
        """None unless the model has this form, and its design is well conditioned."""
        family, (mean, *others), linear = rows.pooled.family, rows.pooled.predictors, rows.linear
        if linear is None or len(linear.columns) != len(mean.columns) or not linear.columns.size:
            return None
        sigma, loadings = next((own for own in others if len(own.columns)), None), rows.loadings
        plain = sigma is None or (isinstance(sigma, Shared) and sigma.offset is None)
        alone = len(nesting.inner) == len(rows.slots.index) and rows.slots.prior.is_standard
        if not (plain and alone and isinstance(loadings, Loadings)):
            return None
        groups, count, size = nesting.groups, len(nesting.seats), len(loadings.design)
        spare = rows.pooled.count - count * size
        if size > _MAX_COLUMNS or spare <= len(linear.columns):
            return None
        known = [
            own(box.clip(np.ones(len(box.lower)))) if sigma is None else np.ones(1)
            for own in others
        ]
        # Without weights or known variances, one row can stand for all.
        own = family.take(slice(1)) if sigma and family.weights is None else family
        terms = own.terms([own.response, *known], Order.EXPECTED)
        roots, shift = np.sqrt(terms.curvature(0, 0)), terms.losses.mean() * len(groups)
        design = _times(roots, linear.design.T).T
        parts = map_blocks(lambda some: design[some].T @ design[some], *design.shape, light=True)
        total = np.sum(parts, axis=0)
        (whitening,), (least,) = whitenings(total[None], np.ones(len(total), bool))
        if not least > _LEAST_EIGENVALUE:
            return None
        bases = _Bases.of([_times(roots, each) for each in loadings.design], groups, count)
        between = np.ascontiguousarray(bases.project(list(design.T)))
        within = total - (between @ between.mT).sum(axis=0)
        assert isinstance(mean, Linear)
        variances = Variances(loadings.numbers, loadings.mixing, sigma)
        found = cls(
            *(mean, variances, box, roots, bases, spare, shift),
            *(total, whitening, least, between, within),
        )
        return found.given(family.response)

    @property
    def triangles(self) -> Array:
        """R, with the groups as the last axis."""
        return self.bases.triangles

    def given(self, response: Array) -> "CrossProducts | None":
        """None if the effects fit the rows exactly. σ then collapses, which the rows must show."""
        found = self.given_each(response[None])
        return found if found.noises[0] > 0 else None

    def given_each(self, responses: Array) -> "CrossProducts":
        """With a member for each row of ``responses``. One that is fitted exactly has no noise."""
        linear, roots, between, within = self.linear, self.roots, self.between, self.within
        design, whitening = np.asarray(linear.design), self.whitening
        responses = responses if linear.offset is None else responses - linear.offset
        origins = _times(roots**2, responses) @ design @ whitening @ whitening.T
        left = origins @ design.T
        left = _times(roots, np.subtract(responses, left, out=left))
        projections, whole = self.bases.project(list(left)), np.vecdot(left, left)
        products = _times(roots, left) @ design - (projections @ between.mT).sum(axis=0)
        squares = whole - np.square(projections).sum(axis=(0, 2))
        rest = self._unexplained(within, products, squares)
        if not (rest * self.least > _LEAST_SHARE * whole).all():
            both = np.vstack([_times(roots, design.T), left])
            amounts = np.hstack([between, projections])
            for place, row in enumerate(both):
                self.bases.add(-amounts[:, place], row)
            own, left = np.split(both, [len(within)])
            within, products, squares = own @ own.T, left @ own.T, np.vecdot(left, left)
            rest = self._unexplained(within, products, squares)
        return replace(
            self,
            within=within,
            origins=origins,
            projections=np.ascontiguousarray(projections),
            products=products,
            squares=squares,
            noises=np.where(rest > _DEPENDENT * whole, rest / self.spare, 0),
        )

    def _unexplained(self, within: Array, products: Array, squares: Array) -> Array:
        """What the best coefficients leave of the squares within groups."""
        values, vectors = np.linalg.eigh(self.whitening.T @ within @ self.whitening)
        parts = (products @ self.whitening @ vectors) ** 2 / values
        return np.asarray(squares - np.sum(parts, axis=1, where=values > _DEPENDENT))

    def select(self, members: Array) -> "CrossProducts":
        names = "origins", "products", "squares", "noises"
        own = {name: getattr(self, name)[members] for name in names}
        return replace(self, projections=self.projections[:, members], **own)

    def residuals(self, point: Array, response: Array, explained: Array) -> Array:
        """W^½ times the fitted values less y, where the effects add Q times ``explained``."""
        left = self.linear(point)
        left = _times(self.roots, np.subtract(left, response, out=left))
        self.bases.add(explained, left)
        return left

    @cached_property
    def loadings(self) -> Loadings:
        """A few rows of loadings, by colour, that have the cross-products of all the rows'."""
        size, variances = len(self.triangles), self.variances
        root = np.linalg.qr(self.triangles.mT.transpose(1, 0, 2).reshape(-1, size), mode="r")
        return Loadings(list(root.T), variances.mixing, variances.numbers, size)
