"""Scheduled retraining, promotion, rollback and batch scoring. Prefect only calls these.

`retrain` trains a candidate, `promotion` judges it against the `baseline` of the current model, `model_registry`
records the outcome in the `audit_log`, and `scoring` uses whichever model is current.
"""
