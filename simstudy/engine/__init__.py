"""Studies, random streams, the runner and its workers. Nothing here knows what a regression is."""
