"""The independent units of a fit with random effects: its top groups.

Two rows are in one top group if a chain of shared effects joins them. The marginal likelihood is a
product over these groups, so each has a score and an information of its own.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
import scipy.linalg
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from pm_mle.core.arrays import Array
from pm_mle.core.errors import ModelError, listing
from pm_mle.estimation.estimate import Estimate
from pm_mle.inference.covariance.scores import term_weights
from pm_mle.inference.groupings import Grouping, find_groupings
from pm_mle.likelihoods.marginal import Marginal
from pm_mle.model.observations import drawn
from pm_mle.model.problem import Problem

# In standard errors.
_STEP = 1e-3
# Differenced informations cannot tell a share that is this close to one from one.
_WHOLE = 1 - 1e-4
_REMEDY = "Profiles, likelihood-ratio tests and the parametric bootstrap allow for that."


def independent_effects(problem: Problem) -> Marginal:
    """The marginal likelihood, if its standardised effects are independent of each other."""
    marginal = problem.observations.likelihood
    assert isinstance(marginal, Marginal)
    if not marginal.conditional.slots.prior.is_standard:
        raise ModelError(
            "This needs groups that are independent, and the latent values in "
            f"{listing(rv.name for rv in problem.roles.latent)} depend on each other. {_REMEDY}"
        )
    return marginal


def top_groups(problem: Problem) -> Array:
    """Each row's top group, counting from 0. A row that has no effect is a group by itself."""
    slots = independent_effects(problem).conditional.slots
    count = slots.index.shape[1]
    colours, rows = np.nonzero(slots.index < slots.size)
    links = np.ones(len(rows), dtype=bool), (rows, count + slots.index[colours, rows])
    graph = sparse.csr_array(links, (count + slots.size,) * 2)
    codes = np.unique(connected_components(graph)[1][:count], return_inverse=True)[1]
    if counted(problem, codes).sum() < 2:
        raise ModelError(
            "This needs groups that are independent, and a chain of shared effects of "
            f"{listing(rv.name for rv in problem.roles.latent)} joins every row to every other, "
            f"as crossed groupings or a zero-sum constraint do. {_REMEDY}"
        )
    return np.asarray(codes)


def counted(problem: Problem, codes: Array) -> Array:
    """Which sets of rows are in the data, as one whose weights are all zero is not."""
    return np.asarray(np.bincount(codes, term_weights(problem.joint)) > 0)


def groupings_of(problem: Problem) -> list[Grouping]:
    """The indices by which the first observed variable picks its effects."""
    joint = problem.joint
    return find_groupings(problem, drawn(joint.roles, joint.coordinates, joint.roles.observed[0]))


def group_labels(problem: Problem, codes: Array) -> pd.Series:
    """The top groups' codes by label. Where no one grouping gives them, they are numbered."""
    firsts = np.unique(codes, return_index=True)[1]
    for own in groupings_of(problem):
        if len(own.examples) == len(firsts) and np.array_equal(own.codes[firsts][codes], own.codes):
            order = np.argsort(own.codes[firsts])
            labels = [own.labels[code] for code in own.codes[firsts][order]]
            return pd.Series(order, pd.Index(labels, name=own.name))
    return pd.Series(np.arange(len(firsts))).rename_axis("group")


def holding(spread: Array, held: Array) -> Array:
    """Orthonormal combinations of a spread's columns that leave some coordinates alone."""
    rows = spread[held & spread.any(axis=1)]
    units = rows / np.linalg.norm(rows, axis=1, keepdims=True)
    return np.asarray(scipy.linalg.null_space(units)) if len(rows) else np.eye(spread.shape[1])


@dataclass(frozen=True)
class Units:
    """Sets of whole top groups. Directions are amounts of the columns of ``model_spread``."""

    estimate: Estimate
    codes: Array

    @property
    def _spread(self) -> Array:
        assert self.estimate.model_spread is not None
        return np.asarray(self.estimate.model_spread)

    def _scores_at(self, point: Array) -> Array:
        problem = self.estimate.problem
        gradients = independent_effects(problem).gradients(point, self.codes)
        return np.asarray(-gradients[counted(problem, self.codes)] @ self._spread)

    @cached_property
    def scores(self) -> Array:
        """The score of each unit that is in the data (a row)."""
        return self._scores_at(self.estimate.point)

    @cached_property
    def shares(self) -> tuple[Array, Array]:
        """By unit, the eigenvalues and the directions (columns) of its share H of the information.

        That is about the coefficients alone. A unit's curvature in a scale follows its own
        residuals, and may be negative or exceed the whole.
        """
        problem, point = self.estimate.problem, self.estimate.point
        places = problem.coordinates.positions
        held = problem.auxiliary[places] & (places >= 0)
        assert problem.hierarchy is not None
        basis = holding(self._spread, held | problem.hierarchy.spreading)
        blocks = np.empty((len(self.scores), *[basis.shape[1]] * 2))
        for place, step in enumerate(_STEP * (self._spread @ basis).T):
            # A bound may be nearer than the step.
            down, up = (self.estimate.target.box.clip(point + s) for s in (-step, step))
            width = _STEP * (up - down) @ step / (step @ step)
            blocks[:, place] = (self._scores_at(down) - self._scores_at(up)) @ basis / width
        values, vectors = np.linalg.eigh((blocks + blocks.mT) / 2)
        return values, basis @ vectors

    def adjusted(self, power: float) -> Array:
        """Each score s as (I - H)^-power s; NaN for a unit that alone determines a coefficient.

        With a power of one, that is minus the Newton step to the fit without the unit.
        """
        values, directions = self.shares
        gains = np.where(values < _WHOLE, 1 - values, np.nan) ** -power - 1
        amounts = gains * np.vecdot(directions.mT, self.scores[:, None])
        return np.asarray(self.scores + np.vecdot(directions, amounts[:, None]))
