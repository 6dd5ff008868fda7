# An estimator's own predict(X, return_std=True)
_target_: simstudy.intervals.model_std.ModelStd
add_noise: null  # true widens prediction intervals, for a std that leaves the noise out
