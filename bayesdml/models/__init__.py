"""NumPyro model functions."""
