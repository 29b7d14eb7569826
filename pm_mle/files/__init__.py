"""Reads CSV, TSV, Excel and Parquet files for the command line, whose options its errors name."""
