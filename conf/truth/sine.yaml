# amplitude * sin(frequency * x) + offset on [0, 2 pi]
_target_: simstudy.regression.truths.Sine
amplitude: null
frequency: null
offset: null
