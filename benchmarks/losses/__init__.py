"""Amounts and counts: each loss beside LightGBM under the same loss, and the prediction intervals."""
