"""Measures with their Monte Carlo errors, and the claims that are judged by them."""
