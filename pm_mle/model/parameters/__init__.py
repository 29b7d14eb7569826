"""A model's parameters: their supports, starting values and the solver's coordinates."""
