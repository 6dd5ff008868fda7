# Normal, with a standard deviation linear in the first input
_target_: simstudy.regression.noises.Heteroscedastic
ratio: null  # of the last standard deviation to the first
