"""Fits in NetCDF files. docs/file-format.md is the specification."""

from pm_mle.storage.loading import load
from pm_mle.storage.saving import save

__all__ = ["load", "save"]
