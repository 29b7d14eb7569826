"""Simulated and resampled data, and the fits to them."""
