"""Runs the benchmarks that are named, or all, and prints their tables as Markdown."""

import sys
from importlib import import_module

for name in sys.argv[1:] or ("large", "nist", "checks", "networks", "inference", "coverage"):
    import_module(f"benchmarks.{name}").main()
