# 1, sqrt(2) cos, sqrt(2) sin, ...
_target_: simstudy.models.bases.Fourier
penalty: null  # adds penalty * |theta|^2 to the sum of squares
select: null  # aic or bic: each replicate picks its size, up to model_size
