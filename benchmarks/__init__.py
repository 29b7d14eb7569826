"""Timings against peers, and studies too slow for the tests. Run them with ``make bench``."""
