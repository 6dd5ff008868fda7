# White's sandwich
_target_: simstudy.intervals.hc0.HC0
null_space: null  # infinite, or drop for the pseudo-inverse
