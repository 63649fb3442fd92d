"""Scheduled retraining, promotion, rollback and batch scoring. Prefect only calls these.

`retrain` trains a `candidate`, and the `gates` judge it against the current model and that model's `baseline`.
`model_registry` acts on the `verdict`. `batch` scores a table with whichever model is current, and reports `drift`.
The `service` answers over HTTP, with the `served_models`.
"""
