# Equally spaced, ends included
_target_: simstudy.regression.designs.Grid
