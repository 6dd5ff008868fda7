# Malmström's eq. 28-29; model_size from 3
_target_: simstudy.models.bases.Sigmoids
penalty: null  # adds penalty * |theta|^2 to the sum of squares
select: null  # aic or bic: each replicate picks its size, up to model_size
