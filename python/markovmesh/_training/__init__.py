"""How a model is fitted: starts, EM and Viterbi training, and model selection."""
