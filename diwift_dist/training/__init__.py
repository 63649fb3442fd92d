"""Training the predictor: its context, pretraining, calibration and retraining."""
