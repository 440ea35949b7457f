"""Finding the mode of the DDML model: its objective, two solvers and choice of penalty."""
