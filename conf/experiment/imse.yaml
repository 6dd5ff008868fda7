# @package _global_
description: >-
  Zhu's Theorem 1: least squares on q orthonormal functions has IMSE = L + q sigma^2 / n.
  The truth, 0.5 sin 5x, needs q* = 11 Fourier functions.

reps: 4000
grid:
  n: [125, 500, 2000]
  sigma: [0, 0.2, 1]
  model_size: [5, 9, 11, 25, 51, 101]

claims:
  imse_formula: {that: imse / imse_theory == 1, within: 0.05, where: sigma > 0}
  imse_formula_without_noise: {that: imse == imse_theory, where: sigma == 0}
  C1_floor_below_q_star: {that: imse >= L > 0, where: model_size < 11}
  C2i_exact_without_noise: {that: imse == 0, where: model_size >= 11 and sigma == 0}
  C2ii_error_with_noise: {that: imse > 0, where: model_size >= 11 and sigma > 0}
  C2iii_grows_with_q: {that: "diff(imse, model_size) >= 0", where: model_size >= 11}
  C2iii_grows_with_sigma: {that: "diff(imse, sigma) >= 0", where: model_size >= 11}
  rate_is_one_over_n: {that: "slope(imse, n) == -1", within: 0.05, where: model_size >= 11 and sigma > 0}
  q_and_sigma_interact: {that: "diff(diff(imse, model_size), sigma) > 0", where: model_size >= 11}
  interaction_is_q_times_sigma2:
    that: diff(diff(imse, model_size), sigma) / diff(diff(model_size * sigma^2 / n, model_size), sigma) == 1
    within: 0.05
    where: model_size >= 11
