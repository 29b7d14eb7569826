"""Teaching notebooks, and the means to run them."""
