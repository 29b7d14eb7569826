"""The report: one HTML file that needs nothing else."""

from pm_mle.reports.page import report

__all__ = ["report"]
