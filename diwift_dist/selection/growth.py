"""The constants by which trees are grown."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Growth:
    """No user sets these; the benchmarks' ablations replace them.

    A price is a share of the null loss. A penalty is a number of parameters, each of which counts for what it would
    gain by chance. A label share is that of `Evaluator.with_label_share`.
    """

    # Backward elimination, which gives the fixed set and each node of the backward tree.
    elimination_rows: int = 6000  # the most on which a node's columns are compared
    draft_label_share: float = 0.6  # while the backward tree's splits are chosen
    leaf_label_share: float = 0.85  # and when its leaves' columns are

    # The backward tree.
    draft_price: float = 0.006  # the lowest for which its splits are chosen
    backward_depth: int = 4
    backward_candidates: int = 24  # the most columns that it considers
    backward_candidate_share: float = 0.15  # of the price, which they must earn over all rows
    backward_min_samples_leaf: int = 100
    backward_min_share_leaf: float = 0.02  # of the root's rows
    backward_split_penalty: float = 6.0
    backward_split_columns: float = 0.5  # what a split must also save; below one, so that it may save just one
    backward_min_split_gain: float = 0.00024  # the least that this saving can be, as a share of the null loss
    backward_shown_share: float = 0.3  # splits are judged among the columns that would pay this share of the price
    root_splits: int = 2  # greedy choice matters most at the root, so this many splits are tried there
    runner_up_share: float = 0.6  # of the best split's gain, which another needs for that

    # The forward tree.
    forward_label_share: float = 0.4  # lower, since its nodes are smaller
    forward_rows: int = 2500  # the most on which a node's next step is chosen
    forward_candidates: int = 15  # the columns that stay under consideration from one step to the next
    forward_min_samples_leaf: int = 50
    forward_min_share_leaf: float = 0.01  # of the root's rows
    unlimited_leaf_factor: int = 2  # on both of those, where no limit binds
    opening_share: float = 0.35  # of the price, which a column must earn to be opened before pruning
    limited_opening_share: float = 0.12  # the same where a limit binds, which may take a far lower price to fill
    forward_split_penalty: float = 1.5
    forward_split_columns: float = 0.04  # what a split must also gain in each row, since it divides the rows for good
    forward_price_factors: tuple[float, ...] = (0.5, 1.0, 2.0)  # a split is judged at each of these times the price
    forward_sum_share: float = 0.4  # of a side's worth that is the sum over its moves; the rest is its best move
    scorecard_conditions: int = 20  # the most in one scorecard
    common_column_share: float = 0.5  # a split waits for a column that gives both sides this share of their best
    hybrid: bool = True  # whether, where a limit binds, a forward tree also grows under the backward tree's leaves
