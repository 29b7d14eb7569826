"""From a PyMC model to the problem that estimation solves."""
