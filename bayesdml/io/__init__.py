"""Internal: tables and recipes in, models out and back."""
