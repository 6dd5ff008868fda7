# The wild bootstrap
_target_: simstudy.intervals.bootstrap.Bootstrap
resamples: null
null_space: null  # infinite, or drop for the pseudo-inverse
