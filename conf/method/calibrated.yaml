# The delta method's standard error times a multiplier found by simulating from the fit
_target_: simstudy.intervals.calibrated.Calibrated
resamples: null
null_space: null  # infinite, or drop for the pseudo-inverse
