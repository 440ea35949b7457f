"""The user's tables: the role of each column, the checks of labels, and the file for reviewing them."""
