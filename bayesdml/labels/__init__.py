"""Internal: the posterior over true labels."""
