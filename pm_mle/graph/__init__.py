"""Reads a PyMC model: the roles of its variables, its structure, and its derivatives."""
