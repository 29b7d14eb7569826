"""Runs the benchmarks that are named, or all, and prints their tables as Markdown."""

import logging
import sys
from importlib import import_module

ALL = (
    "large logistic factors families small curves hierarchies partitions nist checks networks "
    "inference coverage group_coverage sampling calibration no_starts many_curves profiles "
    "black_box series gallery"
)

# pyfixest turns on every library's messages, which would land among the tables.
logging.disable(logging.INFO)
for name in sys.argv[1:] or ALL.split():
    import_module(f"benchmarks.{name}").main()
