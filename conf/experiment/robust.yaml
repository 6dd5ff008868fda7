# @package _global_
defaults:
  - override /truth: quadratic
  - override /noise: heteroscedastic
  - override /model: polynomial

description: >-
  The delta method against sandwich and bootstrap variances, when the noise's standard deviation grows fivefold
  across the domain. An average over x can hide what goes wrong at each x, so both are judged.

model_size: 3
sigma: 0.5
reps: 6000
points: 9
grid:
  n: [20, 200]
  method: [delta, hc0, hc3, bootstrap]

claims:
  delta_covers_on_average: {that: coverage == 0.95, within: 0.02, where: method == 'delta'}
  delta_covers_at_every_x: {that: coverage == 0.95, within: 0.02, pointwise: true, where: method == 'delta'}
  robust_methods_cover_at_every_x_in_large_samples:
    {that: coverage == 0.95, within: 0.02, pointwise: true, where: method != 'delta' and n == 200}
  hc0_covers_in_small_samples: {that: coverage >= 0.95, within: 0.02, pointwise: true, where: method == 'hc0' and n == 20}
  hc3_covers_in_small_samples: {that: coverage >= 0.95, within: 0.02, pointwise: true, where: method == 'hc3' and n == 20}
  bootstrap_covers_in_small_samples:
    {that: coverage >= 0.95, within: 0.02, pointwise: true, where: method == 'bootstrap' and n == 20}
