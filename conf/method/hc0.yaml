# White's sandwich
_target_: simstudy.regression.methods.HC0
null_space: null  # infinite, or drop for the pseudo-inverse
