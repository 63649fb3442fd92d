"""The constants that change a model and are not settings, in the order of a fit. Import it as `hp`.

A "relative" loss or price is a share of the null loss, so one value suits rare classes and regression alike.
"Effective rows" are `TrainingContext.effective_sample_size`.
"""

# Features
DESIGN_ROWS = 200_000  # the most training rows that features are designed on
DESIGN_CELLS = 10_000_000  # and the most cells
KNOTS = 17  # of the piecewise-linear map from a number to its normal score
VALUE_CLIP = 4.0  # a network sees a standardised number only within this of zero
MANY_LEVELS = 32  # a category with more has out-of-fold statistics, and features for only half this many levels
LEVEL_FOLDS = 8
MAX_RATE_CLASSES = 10  # the commonest classes, which get a rate for each level
MAX_STEP_FEATURES = 32  # for each numeric column
MAX_STEP_CANDIDATES = 256  # quantile bins between which a step may lie
STEP_CHI_SQUARE = 12.0  # the fit, beyond a cubic in the normal score, that earns a step its feature
STEP_TARGET_CLIP = 4.0  # standard deviations; a numeric target beyond this counts no more towards a step

# Every training stage
SAMPLE_ROWS = 10_000  # in the fixed training and validation samples
SAMPLE_VALUES = 20_000_000  # the most features times rows in such a sample
REFERENCE_BATCH_SIZE = 256  # the batch size that the step counts below are stated for
ROWS_FOR_FULL_STEPS = 15_000  # effective rows at which a stage takes its stated steps
MIN_STEP_FACTOR, MAX_STEP_FACTOR = 0.3, 4.0  # bounds on how the step count follows the table's size
MAX_AUTO_L2 = 0.02  # relative; beyond it even an obvious signal cannot keep three layers away from zero

# Pretraining
PRETRAIN_STEPS = 1600
MASK_DENSITY_POWER = 0.4  # a row shows a share u ** 0.4 of its cells, for uniform u: 71% on average
OVERFIT_GAP = 0.02  # relative; with a validation loss this far above the training loss, more weight decay is tried
DECAY_GROWTH, DECAY_TRIALS = 3.0, 5  # the factor of each trial, and the most trials
DECAY_TRIAL_STEP_SHARE = 0.35  # of the pretraining steps
LONG_JOB_STEPS = 2_000  # above this, shards average weights now and then instead of gradients every step
LONG_JOB_SYNC_EVERY = 32  # steps between those averages

# The additive model
ADDITIVE_ROWS = 2500  # training rows, or effective ones if fewer, up to which selection and the blend use it
ADDITIVE_WIDTH = 1200  # the most features, as it inverts a matrix of this size
ADDITIVE_FOLDS = 5
FLAT_SPREAD = 0.02  # a network whose outputs have a smaller standard deviation has learned nothing
PROJECTION_PENALTY_SHARE = 0.3  # of its penalty, when the columns that stay are refitted to its predictions
PLAIN_STANDARD_ERRORS = 1.0  # by which a tree that was grown on the network must beat its set of columns

# Calibration
CALIBRATION_SCALE_PRECISION = 50.0  # of a normal prior about 1, which rules when validation rows are few
CALIBRATION_INTERCEPT_PRECISION = 10.0  # of a normal prior about 0

# Prediction intervals
INTERVAL_PARTS = 3  # one in so many validation rows is set aside for them
INTERVAL_ROWS = 5000  # but about this many at most, which pins a coverage of 90% to within a point
INTERVAL_MIN_VALID_ROWS = 27  # with fewer, the rows set aside could not vouch for 90%

# Influence
CURVATURE_ROWS = 2048  # the most training rows in the curvature, so that a solve does not grow with the table
LISSA_BATCH = 256  # rows in each step of a chain
LISSA_MOMENTUM = 0.8  # used only with a preconditioner
LISSA_SCALE_MARGIN = 1.2  # a step is 1 / (this * the top eigenvalue), as power iteration underestimates it
LISSA_LEVERAGE_SHARE = 0.9  # of a row's chance to be drawn that follows its leverage; the rest is uniform
SOLVES_PER_PRECONDITIONER = 4  # EK-FAC is rebuilt after so many solves
WARM_SOLVE_SPEEDUP = 2  # a solve that starts from the last one takes this many times fewer steps

# Evidence on validation rows
STANDARD_ERRORS = 2.0  # by which a gain must exceed zero to count as real
CLEAR_GAIN = 0.02  # relative; what withholding a column, or preferring one copy to another, must gain

# Filters
SCREEN_STEP_SHARE = 0.3  # of the pretraining steps, for the refits that confirm a shifted column
SCREEN_STANDARD_ERRORS = 3.0  # more than usual, since the worst of many columns is tested
REGION_STANDARD_ERRORS = 4.0  # the same for a column in some rows, where thousands of groups are tested
REGION_PENALTY = 1.0  # relative; the least influence of a cell there
ROWS_PER_REPEATED_VALUE = 10  # columns with at least so many are copies if they divide the rows alike, in any order
WIDE_COLUMNS = 64  # a table with more is narrowed
WIDE_KEPT_SHARE = 0.25  # of its columns, each time

# The objective
DEFAULT_PRICE = 0.002  # relative; of an average column
WHOLE_ROW_PRICE = 0.04  # relative; on a wide table the price falls to keep this, since weak columns add up
LOW_PRICE = 0.0007  # relative; where that ends, and the price in regression, whose fits leave little of the null loss
PRICE_WITH_A_LIMIT = 0.0003  # relative; where columns or cost are limited, which says that columns are affordable
FREE_CELL_COST = 0.05  # in average columns; what a free cell counts for, so that it must still be of some use
BUDGET_STANDARD_ERRORS = 1.5  # the margin by which a limit on a mean is kept, so that it holds on fresh rows
LABEL_SHARE = 0.6  # of a target that is the label; the rest is the surrogate's prediction from every column
COLUMN_PENALTY = 2.0  # for each column, in parameters' worth of chance gain
FREE_COLUMN_PENALTY = 20.0  # the same for a free column, which has no price to offset all that it gains by chance
PRIOR_STRENGTH = 0.02  # relative; at alpha 1, the charge for leaving all of the prior's cells
PRIOR_CHOICE_FACTOR = 8.0  # on that charge when candidates are compared; they grow under less, to find a real change
PRIOR_TOLERANCE = 0.005  # relative; at alpha 1, how far the previous tree may clearly trail before it is given up
CORE_PULL = 0.35  # what bootstraps' frequencies rise by in the columns that they read most, and fall by in the others
PREVIOUS_SHARE = 0.75  # of the prior, beside bootstraps; above a half, so that it wins where they contradict it

# The backward tree
DRAFT_PRICE = 0.006  # relative; the lowest for which its splits are chosen
LEAF_LABEL_SHARE = 0.85  # LABEL_SHARE when its leaves' columns are chosen
BACKWARD_DEPTH = 4
BACKWARD_CANDIDATES = 24  # the most columns that it considers
BACKWARD_CANDIDATE_SHARE = 0.15  # of the price, which they must earn over all rows
ELIMINATION_ROWS = 6000  # the most on which a node's columns are compared
NODE_INTERCEPT_PRIOR_ROWS = 3.0  # shrinks the intercept that each node refits
MIN_SAMPLES_LEAF = 100
MIN_SHARE_LEAF = 0.02  # of the root's rows
SPLIT_PRICE_SHARE = 0.3  # splits are judged among the columns that would pay this share of the price
BACKWARD_SPLIT_PENALTY = 6.0  # in parameters' worth of chance gain
SPLIT_PRICE = 0.5  # and in columns; below one, so that a switch which saves one column is found
MIN_SPLIT_GAIN = 0.00024  # relative; the least that this second part can be
ROOT_SPLITS = 2  # greedy choice matters most at the root, so this many splits get a subtree there
RUNNER_UP_GAIN_SHARE = 0.6  # of the best split's gain, that another needs for that

# Adapting the surrogate
ADAPTATION_STEPS = 700
ADAPTATION_SPARSITY_POWER = 2.0  # a row shows a share u ** 2 of the cells that the draft does not read

# The forward tree
FORWARD_ROWS = 2500  # the most on which a node's next step is chosen
FORWARD_LABEL_SHARE = 0.4  # LABEL_SHARE here, where nodes are smaller
FORWARD_SUM_SHARE = 0.4  # of a side's worth that is the sum over its moves; the rest is its best move
FORWARD_CANDIDATES = 15  # the columns that stay under consideration from one step to the next
FORWARD_MIN_SAMPLES_LEAF = 50
FORWARD_MIN_SHARE_LEAF = 0.01  # of the root's rows
UNLIMITED_LEAF_FACTOR = 2  # on both, where no limit binds
FORWARD_PRICE_FACTORS = (0.5, 1.0, 2.0)  # on the expected price; a split is judged at each
FORWARD_LOWEST_PRICE_SHARE = 0.35  # of the expected price, that a column must earn to be opened before pruning
LIMITED_LOWEST_PRICE_SHARE = 0.12  # the same where a limit binds, and pruning may need a far lower price to fill it
FORWARD_SPLIT_PENALTY = 1.5  # in parameters' worth of chance gain
FORWARD_SPLIT_SHARE = 0.04  # of a column for each row, which a split must gain, since it divides the rows for good
HYBRID = True  # whether, where a limit binds, it is also grown under the backward tree's leaves
COMMON_COLUMN_SHARE = 0.5  # a split waits for a column that gives both its sides this share of their best surplus
CONDITION_BINS = 12  # quantile bins of a number, between which a condition may lie
MIN_LEVEL_ROWS = 20  # that a level needs for a condition
SCORE_BINS = 24  # quantile bins of a scorecard's total, between which a split may lie
SCORE_CLIP = 7.0  # log-odds
SCORECARD_CONDITIONS = 20  # the most in one scorecard
SCORECARD_MIN_GAIN = 0.003  # the share of the score's variance that a condition must explain
SCORECARD_POINTS = 50  # of its weightiest condition

# Pruning and choosing
FRONT_SIZE, ROOT_FRONT_SIZE = 60, 300  # the most subtrees kept at a node, and at the root
PRUNING_PRICE_FACTORS = (1.0, 2.5, 6.0)  # on the price; each gives a candidate
FIXED_PRICE_FACTOR = 0.2  # and this too for the fixed set, since weak columns are worth more than they seem alone
FULL_VALIDATION_RATIO = 0.15  # validation rows for each training row, from which they alone choose
LEAF_DOUBLING_PRICE = 0.0004  # relative

# Stopping once the decision is settled
SETTLING_ROWS = 50_000  # the most training rows, and validation rows, that the all-columns model decides for it
SETTLING_STEPS = 1400  # in which the surrogate learns those decisions
SETTLING_PRICE = 0.004  # relative; that for which the tree grows
AGREEMENT_STANDARD_ERRORS = 0.5  # the margin by which validation rows must reach the agreement
AGREEMENT_MIN_MISSES = 2.0  # validation rows vouch for a decision if the agreement allows them so many misses of it

# Retraining
RETRAIN_STEPS = 600
NO_SELECTION_STEP_FACTOR = 2.0  # makes up for the steps that the surrogate takes during selection
RETRAIN_RATE_SHARE = 0.5  # of the learning rate, here and in adapting the surrogate
RETRAIN_CHECKS, RETRAIN_PATIENCE = 8, 3  # validation losses in all, and those without a gain that end it
VARIED_MASK_SHARE = 0.25  # of the network's rows, whose masks are not their own
ROUTE_JITTER = 0.1  # the share of two other rows' difference by which numbers move to find a neighbour's route
KEPT_CHANCE = 0.85  # of each of a row's own cells, where others are added
BLEND_PRIOR_ROWS = 10.0  # draws a blend towards equal shares
SIGNAL_STANDARD_ERRORS = 2.5  # what a model must show on validation rows, unless the columns show signal on all rows
SIGNAL_MIN_ROWS = 20  # fewer cannot tell
SIGNAL_LEVEL = 0.015  # of each of the permutation tests of the columns
SIGNAL_VARIANCE_FLOOR = 0.05  # added to each feature's variance there, so that no level of a few rows rules them

# Boosted trees
BOOSTING_ROUNDS_PER_STEP = 1.5  # the most rounds, for each retraining step
BOOSTING_RATE = 0.09  # with one output; it rises slowly with more
BOOSTING_START_SHARE = 0.3  # of the network's outputs, which the trees add to
BOOSTING_VARIED_SHARE = 0.4  # of the rows, which appear a second time under a varied mask
BOOSTING_ROWS_PER_LEAF = 120  # sets the leaves in a tree on small tables
BOOSTING_MIN_SAMPLES_LEAF = 10
BOOSTING_MIN_RATE_BINS = 24  # of a level's label rate, where there are many classes
BOOSTING_L2 = 5.0
BOOSTING_FEATURE_SHARE = 0.5  # considered at each split
BOOSTING_PATIENCE = 15  # rounds
BOOSTING_MIN_GAIN = 0.0001  # relative; what the validation loss must fall by in that many rounds

# Neural selectors
GATE_STEPS = 800
GATE_LEARNING_RATE = 0.01
GATE_LABEL_SHARE = 0.6  # of a target that is the label; the rest is the predictor's own prediction
GATE_IMITATION_SHARE = 0.4  # of the steps, spent imitating the tree
GATE_IMITATED_VALUE = 50.0  # meanwhile, what a cell that the tree reads is worth, in prices
GATE_INFLUENCE_EVERY = 120  # steps between influence solves
GATE_RANDOM_MASK_SHARE = 0.15  # of rows; they keep the predictor valid for cells that the gates have shut
GATE_MAX_TOGGLES = 16  # columns whose value is measured in one step
