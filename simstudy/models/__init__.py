"""Models: linear bases, splines, formulas and networks. Each binds to a setting and fits batches."""
