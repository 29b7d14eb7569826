"""Proofs of structure, from a graph's operations and never from its values."""
