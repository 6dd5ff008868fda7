"""Figures, formatted tables and the HTML page, all made from plain tables."""
