# Given points
_target_: simstudy.regression.designs.Given
x: null  # a list of numbers, or of rows
