# 1 + 6x + x^2, Malmström's eq. 13, on [-0.6, 0.6]
_target_: simstudy.regression.truths.Quadratic
