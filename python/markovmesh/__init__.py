"""Hidden Markov models for images."""
