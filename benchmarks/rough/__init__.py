"""The suite's tables as users bring them: small, with few positives, repeated, by entity and in date order."""
