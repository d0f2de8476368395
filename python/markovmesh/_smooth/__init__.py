"""`smooth`, which `job` runs with the model that `fit` learns."""
