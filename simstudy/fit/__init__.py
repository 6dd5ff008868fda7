"""`fit`: a model on one real data set, with its intervals."""
