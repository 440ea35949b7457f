"""Internal: the scikit-learn classes, which the top-level package exports."""
