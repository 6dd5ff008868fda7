# @package _global_
description: >-
  Delta, profile and calibrated intervals for the parameters of a Michaelis-Menten curve, as noise grows. There are
  twelve observations, as in a small assay, and the largest dose is five times K.

truth: {name: formula, expr: x/(0.2 + x)}
model: {name: formula, expr: Vm*x/(K + x), start: {Vm: 1, K: 0.2}}
n: 12
points: 5
reps: 4000
grid:
  sigma: [0.01, 0.05, 0.1, 0.2, 0.3]
  method: [delta, profile, calibrated]

claims:
  all_cover_at_low_noise: {that: coverage == 0.95, within: 0.02, where: sigma <= 0.05, parameters: true}
  delta_covers_at_any_noise: {that: coverage == 0.95, within: 0.02, where: method == 'delta', parameters: true}
  profile_covers_at_any_noise: {that: coverage == 0.95, within: 0.02, where: method == 'profile', parameters: true}
  calibrated_covers_at_any_noise:
    {that: coverage == 0.95, within: 0.02, where: method == 'calibrated', parameters: true}
  unbiased_at_low_noise: {that: rbias == 0, within: 0.05, where: method == 'delta' and sigma <= 0.05, parameters: true}
  unbiased_at_any_noise: {that: rbias == 0, within: 0.05, where: method == 'delta', parameters: true}
