"""Accuracy against cells read, on 29 public tables, beside boosted trees."""
