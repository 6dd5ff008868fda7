"""How each target gets an interval: one file for each method."""
