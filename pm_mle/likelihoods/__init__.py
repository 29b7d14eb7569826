"""Negative log-likelihoods as objectives for the solver. Nothing here knows PyMC."""
