"""Predictions, with the effects and residuals that follow from them."""
