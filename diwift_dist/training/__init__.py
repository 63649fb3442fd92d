"""Pretrain, screen, select and retrain."""
