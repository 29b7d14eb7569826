"""Exact proofs that a linear predictor does or does not run away."""
