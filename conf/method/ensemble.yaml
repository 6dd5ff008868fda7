# The mean and spread of fits from random starts
_target_: simstudy.intervals.ensemble.Ensemble
members: null
