"""Studies, random streams, the runner and the store. Nothing here knows what a regression is."""
