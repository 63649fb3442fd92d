"""Free text, and pairs of categories."""
