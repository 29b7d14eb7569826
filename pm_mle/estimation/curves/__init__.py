"""The search for the global maximum of a nonlinear f, and the checks that call for it."""
