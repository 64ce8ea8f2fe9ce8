"""What the likelihoods of all models are made of. The models themselves are in `_models`."""
