"""The posterior, and how it differs from the MLE."""
