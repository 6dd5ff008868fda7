"""Truths, designs, noise, models and methods, assembled into a study."""
