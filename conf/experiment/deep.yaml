# @package _global_
defaults:
  - override /truth: formula
  - override /design: uniform
  - override /model: mlp

description: >-
  Malmström's open question, on a small scale: does the delta method hold for larger networks? Three inputs,
  two hidden tanh layers, and 113 or 161 parameters for 650 observations. The truth and every setting are our choice.

truth: {expr: sin(2*x1) + x2*x3}
domain: [-1, 1]
model: {layers: 2, activation: tanh, max_iter: 100}
n: 650
sigma: 0.1
reps: 100
grid:
  points: [design, 512]
  model_size: [8, 10]
  model.penalty: [0, 0.01]

claims:
  variance_grows_with_width: {that: "ratio(var_estimated_median, model_size) > 1", where: points == 512}
  not_underestimated: {that: var_ratio >= 1, within: 0.05, where: points == 'design' and model.penalty == 0}
  intervals_cover: {that: coverage >= 0.95, within: 0.02, where: points == 512 and model.penalty == 0}
  not_underestimated_with_weight_decay:
    {that: var_ratio >= 1, within: 0.05, where: points == 'design' and model.penalty > 0}
  intervals_cover_with_weight_decay:
    {that: coverage >= 0.95, within: 0.02, where: points == 512 and model.penalty > 0}
