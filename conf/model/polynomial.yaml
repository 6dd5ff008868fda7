# 1, x, x^2, ...
_target_: simstudy.models.bases.Polynomial
penalty: null  # adds penalty * |theta|^2 to the sum of squares
select: null  # aic or bic: each replicate picks its size, up to model_size
