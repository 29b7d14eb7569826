"""Formulas and callables, written out as ordinary PyMC models."""

from pm_mle.builders.models import bernoulli, gaussian, regression

__all__ = ["bernoulli", "gaussian", "regression"]
