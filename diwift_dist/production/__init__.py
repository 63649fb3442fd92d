"""Scheduled retraining, promotion, rollback and batch scoring. Prefect only calls these."""
