# @package _global_
defaults:
  - override /design: grid
  - override /model: spline

description: >-
  Zhu's Fig. 1 and observations O1-O4: a penalised spline with 250 knots, on 500 equally spaced points.
  The paper does not print its df and sigma; these are our choice. The signal's power is 0.125, which is
  the IMSE of predicting zero.

n: 500
reps: 2000
grid:
  sigma: [0, 0.2, 1]
  model_size: [5, 15, 100]

claims:
  O1_too_simple_misses_signal: {that: imse > 0.01 * 0.125, where: model_size < 100 and sigma == 0}
  O2_complex_recovers_signal: {that: imse < 1e-4 * 0.125, where: model_size == 100 and sigma == 0}
  O2_read_as_exact_recovery: {that: imse == 0, where: model_size == 100 and sigma == 0}
  O3_noise_brings_overfitting: {that: "diff(imse, sigma) > 0", where: model_size == 100}
  O4_low_noise_is_tolerable: {that: imse < 0.1 * 0.125, where: model_size == 100 and sigma == 0.2}
  O4_high_noise_is_a_disaster: {that: imse > 0.125, where: model_size == 100 and sigma == 1}
  variance_is_df_sigma2_over_n: {that: var_empirical / (q * sigma^2 / n) == 1, within: 0.05, where: sigma > 0}
