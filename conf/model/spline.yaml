# Penalised cubic spline with tr S = model_size
_target_: simstudy.models.spline.Spline
knots: null  # interior knots
penalty: null  # adds penalty * |theta|^2 to the sum of squares
select: null  # aic or bic: each replicate picks its size, up to model_size
