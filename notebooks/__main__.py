"""Runs the notebooks that are named, or else all, and stores their outputs in place."""

import sys
from pathlib import Path

import nbformat

from notebooks.running import NOTEBOOKS, executed

for path in list(map(Path, sys.argv[1:])) or NOTEBOOKS:
    print(path.name, flush=True)
    nbformat.write(executed(path), path)
