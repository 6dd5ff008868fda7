"""The solver and the delta method. Matrices hold one parameter per row, so loops run along the data."""
