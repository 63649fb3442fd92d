"""Training the published method. What scores such a model is in `model/`."""
