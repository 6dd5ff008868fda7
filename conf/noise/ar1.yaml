# Serially correlated
_target_: simstudy.regression.noises.AR1
rho: null
