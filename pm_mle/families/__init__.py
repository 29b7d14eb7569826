"""The distributions of single rows. Nothing outside this package asks which one it has."""
