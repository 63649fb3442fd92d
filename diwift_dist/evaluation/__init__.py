"""Metrics, decisions and faithfulness."""
