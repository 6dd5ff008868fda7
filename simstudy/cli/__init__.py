"""Hydra, the sweeper and the subcommands."""
