"""Figures from the papers, on their authors' own splits."""

from benchmarks.paper.studies import PAPER_TABLES

# Test AUC from Table 4 of the DIWIFT paper, in the order of PAPER_TABLES.
_TABLE_4 = {
    "paper-no-selection": (0.5934, 0.8268, 0.7001, 0.6598, 0.8908, 0.9175, 0.8857),
    "lasso": (0.6868, 0.8651, 0.7199, 0.6482, 0.8972, 0.8887, 0.9460),
    "tree": (0.6786, 0.8840, 0.7241, 0.6538, 0.8966, 0.8854, 0.9251),
    "l2x": (0.6218, 0.8758, 0.6874, 0.6631, 0.8985, 0.9019, 0.9258),
    "cl2x": (0.6262, 0.8278, 0.6941, 0.6627, 0.9046, 0.9160, 0.9122),
    "invase": (0.6442, 0.8842, 0.7765, 0.6693, 0.8996, 0.9179, 0.9107),
    "tabnet": (0.6732, 0.9068, 0.7819, 0.6694, 0.9074, 0.9182, 0.9308),
    "paper": (0.6900, 0.9013, 0.7851, 0.6736, 0.9231, 0.9231, 0.9495),
}
AUC = {method: dict(zip(PAPER_TABLES, row, strict=True)) for method, row in _TABLE_4.items()}
SYN1_TPR = 100  # of L2X and of INVASE
