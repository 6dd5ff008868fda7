"""`run`, `load` and `Results`."""
