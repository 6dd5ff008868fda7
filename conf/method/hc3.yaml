# The sandwich with residuals divided by 1 - leverage
_target_: simstudy.intervals.hc3.HC3
null_space: null  # infinite, or drop for the pseudo-inverse
