"""The Markov mesh. `_estimator` is its face, and `_recipe` the order of its training."""
