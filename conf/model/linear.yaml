# b0 + b1*x1 + b2*x2 + ...
_target_: simstudy.models.bases.Linear
intercept: null  # false drops b0
penalty: null  # adds penalty * |theta|^2 to the sum of squares
