"""A model's latent variables, and the likelihood that integrates them out."""
