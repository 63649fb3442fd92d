"""Free text, beside TF-IDF with a linear model."""
