# The sandwich times n/df
_target_: simstudy.intervals.hc1.HC1
null_space: null  # infinite, or drop for the pseudo-inverse
