# One function per expression
_target_: simstudy.models.bases.Basis
terms: null  # such as [1, x, x+1, x**2]
penalty: null  # adds penalty * |theta|^2 to the sum of squares
