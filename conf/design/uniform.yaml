# Uniform, drawn once
_target_: simstudy.regression.designs.Uniform
seed: null  # never pooled
