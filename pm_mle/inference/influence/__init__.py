"""How much single rows decide a fit."""
