# @package _global_
description: >-
  Where IMSE = L + q sigma^2 / n stops holding: random designs, Legendre polynomials of high degree,
  shrinkage and selection (against the "lower bound" of Zhu's Section 5), and more functions than data.

n: 500
sigma: 1
reps: 2000
cases:
  random_design: {design: random, grid: {model_size: [11, 25, 51, 101]}}
  legendre: {model: legendre, grid: {model_size: [11, 25, 51, 75]}}
  least_squares: {grid: {model_size: [11, 25, 51, 101]}}
  # A penalty of n halves the least-squares fit.
  ridge: {model.penalty: 500, grid: {model_size: [11, 25, 51, 101]}}
  bic: {model.select: bic, grid: {model_size: [11, 25, 51, 101]}}
  double_descent: {design: uniform, n: 40, sigma: 0.2, grid: {model_size: [11, 21, 31, 40, 61, 101, 201, 401]}}

claims:
  formula_on_a_grid: {that: imse / imse_theory == 1, within: 0.05, where: case == 'least_squares'}
  formula_random_design_small_q:
    {that: imse / imse_theory == 1, within: 0.05, where: case == 'random_design' and model_size == 11}
  formula_random_design: {that: imse / imse_theory == 1, within: 0.05, where: case == 'random_design'}
  formula_legendre_low_q:
    {that: imse / imse_theory == 1, within: 0.05, where: case == 'legendre' and model_size <= 25}
  formula_legendre: {that: imse / imse_theory == 1, within: 0.05, where: case == 'legendre'}
  lower_bound_under_shrinkage: {that: imse / (model_size * sigma^2 / n) >= 1, within: 0.05, where: case == 'ridge'}
  lower_bound_under_selection: {that: imse / (model_size * sigma^2 / n) >= 1, within: 0.05, where: case == 'bic'}
  C2iii_grows_with_q_past_n: {that: "diff(imse, model_size) >= 0", where: case == 'double_descent'}
  coverage_after_selection: {that: coverage == 0.95, within: 0.02, where: case == 'bic'}
