"""Draws that come with a fit: the checks that they are of its model, and quantities at them."""
