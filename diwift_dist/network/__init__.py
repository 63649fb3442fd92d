"""The torch surrogate: its features, losses and training."""
