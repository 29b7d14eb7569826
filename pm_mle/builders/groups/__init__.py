"""The random effects of a formula."""
