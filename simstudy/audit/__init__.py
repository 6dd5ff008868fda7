"""From a fit to a study of it: checks of the residuals, the simulation, and the advice in words."""
