# A network with model_size nodes per hidden layer
_target_: simstudy.models.network.Network
layers: null  # hidden layers
activation: null  # sigmoid or tanh
start: null  # near (the best fit to the truth) or random
n_starts: null  # each fit keeps the best of this many
jitter: null  # moves near starts at random
max_iter: null  # cap on trial steps; 0 evaluates at the start
tol: null  # relative fall in the sum of squares at convergence
damping: null  # scaled or identity
penalty: null  # adds penalty * |theta|^2 to the sum of squares
select: null  # aic or bic: each replicate picks its size, up to model_size
