# Independent normal
_target_: simstudy.regression.noises.Normal
