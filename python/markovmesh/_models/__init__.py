"""What a model is: emissions, bias field, spatial priors, and their keys in a file."""
