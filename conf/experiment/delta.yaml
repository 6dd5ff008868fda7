# @package _global_
defaults:
  - override /design: uniform

description: >-
  The delta method when the model is right, as noise grows: Malmström's quadratic (eq. 13), and the tyre
  formula (eq. 25 with C = 1.6, our inference) fitted in its own parameters B, C, D and E.

n: 200
reps: 4000
points: design
grid:
  sigma: [0.001, 0.01, 0.1, 0.3, 1]
cases:
  linear: {truth: quadratic, model: polynomial, model_size: 3}
  nonlinear:
    truth: {name: magic, C: 1.6}
    model:
      name: formula
      expr: D*sin(C*atan(B*x - E*(B*x - atan(B*x))))
      start: {B: 14, C: 1.6, D: 0.6, E: -0.2}

claims:
  linear_variance: {that: var_ratio == 1, within: 0.05, where: case == 'linear'}
  linear_coverage: {that: coverage == 0.95, within: 0.02, where: case == 'linear'}
  nonlinear_variance_at_low_noise: {that: var_ratio == 1, within: 0.05, where: case == 'nonlinear' and sigma <= 0.01}
  nonlinear_coverage_at_low_noise: {that: coverage == 0.95, within: 0.02, where: case == 'nonlinear' and sigma <= 0.01}
  nonlinear_variance_at_any_noise: {that: var_ratio == 1, within: 0.05, where: case == 'nonlinear'}
  nonlinear_coverage_at_any_noise: {that: coverage == 0.95, within: 0.02, where: case == 'nonlinear'}
