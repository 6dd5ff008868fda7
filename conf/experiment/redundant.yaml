# @package _global_
defaults:
  - override /truth: magic
  - override /design: uniform

description: >-
  Malmström's Theorem 1: parameters that add no flexibility leave the delta variance unchanged. The networks
  of eq. 26 and 27 are compared at matched parameters, as the theorem is stated, and then fitted one by one,
  as in Fig. 1a. Noise N(0, 0.01) is read both as a variance and as a standard deviation.

n: 200
reps: 1000
points: 200
grid:
  sigma: [0.01, 0.1]
cases:
  canonical_13: {truth: quadratic, model: {name: basis, terms: [1, x, x^2]}}
  redundant_13: {truth: quadratic, model: {name: basis, terms: [1, x, x + 1, x^2]}}
  matched_26:
    model: &eq26
      name: formula
      expr: t1*sigmoid(t2*x + t3) + t4*sigmoid(t5*x + t6) + t7
      start: {t1: -0.11, t2: -25, t3: 0.1, t4: -0.065, t5: -7, t6: -0.2, t7: 0.09}
    model.max_iter: 0
  matched_27:
    model: &eq27
      name: formula
      expr: t1*sigmoid(t2*(x + 1) + t3*(2 - x) + 5*t4) + t5*sigmoid(t6*x + t7) + t8
      start: {t1: -0.11, t2: -15, t3: 10, t4: -0.98, t5: -0.065, t6: -7, t7: -0.2, t8: 0.09}
    model.max_iter: 0
  fitted_26: {model: *eq26}
  fitted_27: {model: *eq27}

claims:
  theorem_1_linear:
    {that: "ratio(var_estimated, case) == 1", pointwise: true, where: "case in ['canonical_13', 'redundant_13']"}
  theorem_1_network:
    {that: "ratio(var_estimated, case) == 1", pointwise: true, where: "case in ['matched_26', 'matched_27']"}
  redundancy_adds_no_rank:
    {that: "diff(q, case) == 0", where: "case in ['matched_26', 'matched_27']"}
  example_fitted_separately_sd_0_01:
    that: ratio(var_estimated_median, case) == 1
    within: 0.05
    where: case in ['fitted_26', 'fitted_27'] and sigma == 0.01
  example_fitted_separately_variance_0_01:
    that: ratio(var_estimated_median, case) == 1
    within: 0.05
    where: case in ['fitted_26', 'fitted_27'] and sigma == 0.1
