# Profile-likelihood limits
_target_: simstudy.intervals.profile.Profile
scale: null  # unbiased, or known
