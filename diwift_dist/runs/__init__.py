"""The run folder, stage keys and the model format."""
