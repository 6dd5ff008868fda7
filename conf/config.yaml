# YAML only names things. A null takes the default of the Python constructor; docs/sweeps.md lists them.
defaults:
  - truth: sine
  - design: midpoint
  - noise: normal
  - model: fourier
  - method: delta
  - backend: auto
  - _self_
  - experiment: null
  - override hydra/sweeper: simstudy
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

# The cells
n: null
sigma: null
model_size: null
seed: null
domain: null
points: null
level: null
interval: null
parameters: null
derive: null
grid: null
cases: null
study: null  # your own generate and analyse, in place of a regression

claims: null
description: null

# The run
reps: null
until: null
n_jobs: null
out: null
report: null
shard: null
timeout: null
dry_run: null
