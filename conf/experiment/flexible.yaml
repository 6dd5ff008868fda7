# @package _global_
defaults:
  - override /truth: magic
  - override /design: uniform
  - override /model: sigmoids

description: >-
  Malmström's Theorem 2: parameters that add flexibility raise the delta variance. The theorem's cases have the
  truth inside the model and a known noise variance. The examples are Fig. 1b, with eq. 8b's estimated variance:
  as printed (C = 0.1, under both readings of N(0, 0.01)) and with C = 1.6, which is our inference. The points
  where equality holds depend on the design, so those two cases use the equally spaced one.

n: 200
sigma: 0.01
reps: 4000
points: 200
method: {scale: known}
cases:
  theorem_sigmoids:
    truth: &inside {name: series, basis: sigmoids, coefficients: [-0.0918, -0.0898, 0.0908]}
    grid: {model_size: [3, 4, 5, 6]}
  theorem_cubic: {truth: quadratic, model: polynomial, grid: {model_size: [3, 4]}}
  roots_sigmoids:
    truth: *inside
    design: grid
    points: [-0.4264666451, -0.1077637470, -0.0160027353, 0.1693146558, 0.4946773603]
    grid: {model_size: [3, 4]}
  root_cubic: {truth: quadratic, model: polynomial, design: grid, points: [0], grid: {model_size: [3, 4]}}
  example_printed: {method.scale: mle, grid: {sigma: [0.01, 0.1], model_size: [3, 4, 5, 6]}}
  example_inferred: {truth.C: 1.6, method.scale: mle, grid: {model_size: [3, 4, 5, 6]}}

claims:
  theorem_2_at_least_everywhere:
    {that: "ratio(var_estimated, model_size) >= 1", pointwise: true, where: method.scale == 'known'}
  theorem_2_strict_on_average:
    {that: "ratio(var_estimated, model_size) > 1", where: "case in ['theorem_sigmoids', 'theorem_cubic']"}
  theorem_2_strict_everywhere_sigmoids:
    {that: "ratio(var_estimated, model_size) > 1", pointwise: true, where: case == 'roots_sigmoids'}
  theorem_2_strict_everywhere_cubic:
    {that: "ratio(var_estimated, model_size) > 1", pointwise: true, where: case == 'root_cubic'}
  example_fig_1b_printed: {that: "ratio(var_estimated, model_size) > 1", where: case == 'example_printed'}
  example_fig_1b_inferred: {that: "ratio(var_estimated, model_size) > 1", where: case == 'example_inferred'}
  conclusion_intervals_cover: {that: coverage >= 0.95, within: 0.02, where: method.scale == 'mle'}
