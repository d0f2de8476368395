"""`smooth`, which `_job` runs with the model that `_fit` learns."""
