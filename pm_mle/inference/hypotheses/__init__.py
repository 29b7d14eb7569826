"""Tests of parameters, of terms, of nested fits and of fit itself."""
