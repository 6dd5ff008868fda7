# The wild bootstrap
_target_: simstudy.intervals.method.Bootstrap
resamples: null
null_space: null  # infinite, or drop for the pseudo-inverse
