# Orthonormal Legendre polynomials
_target_: simstudy.models.bases.Legendre
penalty: null  # adds penalty * |theta|^2 to the sum of squares
select: null  # aic or bic: each replicate picks its size, up to model_size
