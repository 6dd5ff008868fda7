# The delta method
_target_: simstudy.intervals.delta.Delta
scale: null  # unbiased, mle or known
null_space: null  # infinite, or drop for the pseudo-inverse
