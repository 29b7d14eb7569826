"""Profile likelihoods and their intervals."""
