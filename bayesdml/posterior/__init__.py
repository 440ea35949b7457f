"""Internal: posteriors over the metric, and predictive distances."""
