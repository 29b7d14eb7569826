"""Ordinary PyMC models through every call, against independent answers and PyMC's own methods.

``python -m benchmarks.gallery --help`` shows how to choose models and steps.
"""

from benchmarks.gallery.command import main

__all__ = ["main"]
