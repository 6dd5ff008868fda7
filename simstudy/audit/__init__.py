"""A user's own data: read it, fit a model, and check the error bars by simulation."""
