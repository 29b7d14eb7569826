"""Runs the gallery with the arguments of the command line."""

import sys

from benchmarks.gallery import main

main(sys.argv[1:])
