"""The models, written as their users would write them, each with an independent answer."""
