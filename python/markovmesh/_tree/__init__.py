"""The dependency-tree HMM. `_estimator` is its face, and `_recipe` the order of its training."""
