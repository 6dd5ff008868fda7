# The tyre model, Malmström's eq. 25, on [-0.6, 0.6]
_target_: simstudy.regression.truths.Magic
B: null
C: null
D: null
E: null
