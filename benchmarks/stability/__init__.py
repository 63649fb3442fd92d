"""How much retrains agree, tuning time, and biased RFE: `python -m benchmarks.stability`."""
