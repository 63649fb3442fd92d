"""Other selectors behind one interface."""

# Here, apart from `methods.METHODS`, so that the command line can name them without importing torch.
NAMES = (
    *("routed", "none", "lightgbm", "lightgbm-fixed", "waterfall"),
    *("lasso", "tree", "l2x", "cl2x", "invase", "tabnet", "paper"),
)
TRIALS = 2
