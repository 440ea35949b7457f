"""Internal: the working space, neighbours, triplets and pairs, and the fast pass."""
