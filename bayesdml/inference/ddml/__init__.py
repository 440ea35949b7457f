"""Finding the mode of the DDML model: its features, objective, two solvers and choice of penalty."""
