# Midpoints of n equal cells
_target_: simstudy.regression.designs.Midpoint
