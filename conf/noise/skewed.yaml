# A centred exponential
_target_: simstudy.regression.noises.Skewed
