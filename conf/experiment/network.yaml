# @package _global_
defaults:
  - override /truth: magic
  - override /design: uniform
  - override /model: mlp

description: >-
  Malmström's Fig. 1c, and the conclusion that the delta variance is "not underestimated", here held against
  the real Monte Carlo variance. The tyre model is run as printed (C = 0.1, under both readings of N(0, 0.01))
  and with C = 1.6, which is our inference. Away from the design a mean variance belongs to one wild fit, so
  means are judged on the design, and medians and coverage on eq. 30's validation points.

n: 200
reps: 600
method: {scale: mle}
grid:
  points: [design, 200]
  model_size: [2, 4, 8]
  model.max_iter: [200, 800]
cases:
  printed_variance_0_01: {sigma: 0.1}
  printed_sd_0_01: {sigma: 0.01}
  inferred: {truth.C: 1.6, sigma: 0.01}

claims:
  example_fig_1c_grows_with_width: {that: "ratio(var_estimated_median, model_size) > 1", where: points == 200}
  conclusion_not_underestimated_printed_variance:
    {that: var_ratio >= 1, within: 0.05, where: points == 'design' and case == 'printed_variance_0_01'}
  conclusion_not_underestimated_printed_sd:
    {that: var_ratio >= 1, within: 0.05, where: points == 'design' and case == 'printed_sd_0_01'}
  conclusion_not_underestimated_inferred:
    {that: var_ratio >= 1, within: 0.05, where: points == 'design' and case == 'inferred'}
  conclusion_intervals_cover: {that: coverage >= 0.95, within: 0.02, where: points == 200}
  result_is_free_of_the_iteration_cap:
    {that: "ratio(var_ratio, model.max_iter) == 1", within: 0.05, where: points == 'design'}
