"""Covariances of the estimates, from the information or from the rows' scores."""
