"""A fit for people and for other tools: text, HTML and xarray."""
