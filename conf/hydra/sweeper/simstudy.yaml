# Builds one study from all the cells, and runs it on one pool. hydra/sweeper=basic is Hydra's own.
params: null
