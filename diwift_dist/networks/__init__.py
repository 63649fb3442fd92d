"""The predictor, the selectors and their gates."""
