"""What several test modules share."""

QUICK = {
    "network.hidden": 24,
    "pretrain.steps": 120,
    "selection.steps": 60,
    "retrain.steps": 40,
    "influence.steps": 8,
    "network.batch_size": 128,
    "network.learning_rate": 0.01,
}
