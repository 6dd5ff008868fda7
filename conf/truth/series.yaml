# Coefficients in a basis
_target_: simstudy.regression.truths.Series
coefficients: null
basis: null  # fourier, legendre, polynomial or sigmoids
