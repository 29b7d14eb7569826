"""Reads data files for the command line, whose options its errors name."""
