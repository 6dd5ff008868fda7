"""Truths, designs, noise, variance methods and theory, assembled into a study."""
