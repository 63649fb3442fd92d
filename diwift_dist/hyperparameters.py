"""The constants that change a model and are not settings, in the order of a fit. Import it as `hp`.

A "relative" loss or price is a share of the null loss, so one value suits rare classes and regression alike.
"Effective rows" are `TrainingContext.effective_sample_size`.
"""

# Features
DESIGN_ROWS = 50_000  # the most training rows that features are designed on
DESIGN_CELLS = 10_000_000  # and the most cells
KNOTS = 17  # of the piecewise-linear map from a number to its normal score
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
SMALL_TABLE_ROWS = 10_000  # below these effective rows, weight decay grows faster than 1 / rows
SMALL_TABLE_L2_POWER = 0.8  # and this much faster
MAX_AUTO_L2 = 0.02  # relative; beyond it even an obvious signal cannot keep three layers away from zero

# Pretraining
PRETRAIN_STEPS = 1600
MASK_DENSITY_POWER = 0.4  # a row shows a share u ** 0.4 of its cells, for uniform u: 71% on average
LONG_JOB_STEPS = 2_000  # above this, shards average weights now and then instead of gradients every step
LONG_JOB_SYNC_EVERY = 32  # steps between those averages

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

# Prices
DEFAULT_PRICE = 0.005  # relative; the highest automatic price of a cell on a large table
MIN_AUTO_PRICE = 0.0005  # relative; the lowest
CHANCE_GAIN = 3.0  # what a useless column can gain by chance, in relative loss times effective rows
BUDGET_STANDARD_ERRORS = 2.5  # the margin by which a budget is kept, so that it holds on fresh rows
PRIOR_COUNT_SLACK = 0.02  # with a stability prior, the share by which columns per row may exceed the free fit's
PRIOR_PRICE_RANGE = 20  # and the factor by which the price may fall to fill that count

# The routing tree
SELECTION_VALID_ROWS = 6000  # validation rows that join the training sample in judging columns
NODE_INTERCEPT_PRIOR_ROWS = 3.0  # shrinks the intercept that each node refits
MIN_SAMPLES_LEAF = 100
MIN_SHARE_LEAF = 0.02  # of the root's rows
SPLIT_PRICE_SHARE = 0.3  # splits are judged among the columns that would pay this share of the price
MAX_SPLIT_COLUMNS = 32  # the most valuable columns of a node, which alone may split it
ROOT_SPLITS = 2  # greedy choice matters most at the root, so this many splits get a subtree there
RUNNER_UP_GAIN_SHARE = 0.6  # of the best split's gain, that another needs for that

# Neural selectors
GATE_STEPS = 800
GATE_LEARNING_RATE = 0.01
GATE_LABEL_SHARE = 0.6  # of a target that is the label; the rest is the predictor's own prediction
GATE_IMITATION_SHARE = 0.4  # of the steps, spent imitating the tree
GATE_IMITATED_VALUE = 50.0  # meanwhile, what a cell that the tree reads is worth, in prices
GATE_INFLUENCE_EVERY = 120  # steps between influence solves
GATE_RANDOM_MASK_SHARE = 0.15  # of rows; they keep the predictor valid for cells that the gates have shut
GATE_MAX_TOGGLES = 16  # columns whose value is measured in one step
