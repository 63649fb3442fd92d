"""What is predicted and how it is scored: tasks, losses and metrics. Nothing here imports torch.

A `Task` is the kind of target: two classes, several classes, or a number. Its `Loss` is what training lowers.
To add a loss, write a `NumericLoss` in `numeric_losses.py` and list it in `LOSSES` there.

labels: [rows]. Class codes from zero, or a numeric target on its `TargetScale`.
raw, outputs: [..., n_outputs]. What a predictor returns, on the link's scale.
predictions: [..., classes] of probabilities, or [..., 1] on the labels' scale.
"""

from diwift_dist.tasks.loss import Loss
from diwift_dist.tasks.task import Binary, Classification, Multiclass, Regression, Task, classification

__all__ = ["Binary", "Classification", "Loss", "Multiclass", "Regression", "Task", "classification"]
