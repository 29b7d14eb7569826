"""Tables of any kind, in memory or in files, as columns of numbers and levels."""
