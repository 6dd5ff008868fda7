# Uniform, redrawn for each replicate
_target_: simstudy.regression.designs.Random
