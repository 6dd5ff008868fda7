# @package _global_
defaults:
  - override /design: random
  - override /model: mlp

description: >-
  A small network's 90% intervals for a new observation, by four methods, inside the range of its data and up to half
  that range beyond it. Its four nodes can follow the truth closely inside, and nothing tells them how it goes on.

truth: {name: formula, expr: sin(2*pi*x)}
domain: [0, 1]
n: 100
sigma: 0.2
model_size: 4
model: {max_iter: 100}
interval: prediction
level: 0.9
reps: 600
grid:
  method: [delta, {name: bootstrap, resamples: 50}, {name: ensemble, members: 10}, conformal]
cases:
  inside: {points: [0.05, 0.15, 0.25, 0.35, 0.45, 0.55, 0.65, 0.75, 0.85, 0.95]}
  outside: {points: [1.05, 1.1, 1.15, 1.2, 1.25, 1.3, 1.35, 1.4, 1.45, 1.5]}

claims:
  delta_covers_inside: {that: coverage >= 0.9, within: 0.02, where: method == 'delta' and case == 'inside'}
  bootstrap_covers_inside: {that: coverage >= 0.9, within: 0.02, where: method == 'bootstrap' and case == 'inside'}
  ensemble_covers_inside: {that: coverage >= 0.9, within: 0.02, where: method == 'ensemble' and case == 'inside'}
  conformal_covers_inside: {that: coverage >= 0.9, within: 0.02, where: method == 'conformal' and case == 'inside'}
  delta_covers_outside: {that: coverage >= 0.9, within: 0.02, where: method == 'delta' and case == 'outside'}
  bootstrap_covers_outside: {that: coverage >= 0.9, within: 0.02, where: method == 'bootstrap' and case == 'outside'}
  ensemble_covers_outside: {that: coverage >= 0.9, within: 0.02, where: method == 'ensemble' and case == 'outside'}
  conformal_covers_outside: {that: coverage >= 0.9, within: 0.02, where: method == 'conformal' and case == 'outside'}
