# White's sandwich
_target_: simstudy.intervals.method.HC0
null_space: null  # infinite, or drop for the pseudo-inverse
