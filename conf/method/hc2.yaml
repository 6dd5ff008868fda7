# The sandwich with residuals divided by the root of 1 - leverage
_target_: simstudy.intervals.hc2.HC2
null_space: null  # infinite, or drop for the pseudo-inverse
