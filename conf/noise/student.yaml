# Student's t
_target_: simstudy.regression.noises.Student
df: null
