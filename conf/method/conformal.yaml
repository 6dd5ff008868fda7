# Split conformal prediction, for interval=prediction
_target_: simstudy.intervals.conformal.Conformal
holdout: null  # the share of the rows that the fit leaves out
