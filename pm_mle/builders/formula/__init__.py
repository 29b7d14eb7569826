"""Formulas, from their text to design matrices and graphs."""
