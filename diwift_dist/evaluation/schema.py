"""What `metrics.json` holds, and what only the report needs. docs/reference.md lists the same keys for users.

Shares run from 0 to 1, intervals are at 95%, and None is a figure that the rows cannot define.
"""

from typing import Literal, NotRequired, TypedDict

from diwift_dist.estimates import Interval
from diwift_dist.review.cliffs import Cliff
from diwift_dist.review.rules import Scorecards
from diwift_dist.tasks.metrics import Metrics


class Measured(TypedDict):
    value: float
    interval: Interval | None


Differences = dict[str, Measured | None]
"""The model's metrics less another's, paired on the same rows."""


class Comparison(TypedDict):
    """Another model on the same rows."""

    name: str
    metrics: Metrics
    difference: Differences
    training_rows: NotRequired[int]


class RowCounts(TypedDict):
    train: int
    valid: int
    test: int


class ErrorCost(TypedDict):
    """The mean cost of false alerts and misses, and that of the better constant decision."""

    per_row: float
    no_model: float


class DecisionRates(TypedDict):
    """All but the accuracy are for two classes only."""

    accuracy: float | None
    alert_rate: NotRequired[float | None]
    precision: NotRequired[float | None]
    recall: NotRequired[float | None]
    false_positive_rate: NotRequired[float | None]


class Decision(DecisionRates):
    """At the saved threshold, which is on the second class. `confusion` is actual class by predicted, weighted.

    With an `error_cost` and no `threshold`, the threshold differs by row.
    """

    positive: str | None
    threshold: float | None
    settings: dict[str, object]
    confusion: list[list[float]]
    intervals: dict[str, Interval | None]
    error_cost: NotRequired[ErrorCost]


class RecallAtRate(TypedDict):
    rate: float
    recall: float | None
    no_selection: float | None


class CalibrationBin(TypedDict):
    stated: float
    observed: float
    interval: Interval
    rows: int


class Calibration(TypedDict):
    bins: list[CalibrationBin]
    error: float


class GainsBand(TypedDict):
    """`positive_rate` is within the band; the rest count every row from the highest score down to its end."""

    share_of_rows: float
    lowest_probability: float
    positive_rate: float
    recall: float
    false_positive_rate: float
    lift: float


class RankOrdering(TypedDict):
    gini: Measured
    ks: Measured
    gains: list[GainsBand]


class LossFacts(TypedDict):
    """A regression's loss. metric: its leading one. factors: whether shares are logarithms of factors."""

    title: str
    metric: str
    factors: bool
    exposure: str | None


class Coverage(TypedDict):
    """Of prediction intervals asked to hold the target for the share `nominal` of rows. Width is in its units."""

    nominal: float
    value: float
    interval: Interval
    mean_width: float
    rows: int


class GroupPaid(TypedDict):
    group: str
    fee: float
    share_of_rows: float


class CostSummary(TypedDict):
    """In the cost file's units, for each row. `saving` is a share of `all_columns`."""

    mean: float
    interval: Interval
    all_columns: float
    saving: float | None
    worst_row: float
    worst_possible: float
    groups: list[GroupPaid]


class VendorUse(TypedDict):
    """A group, or a priced column outside one. Its fee for a call includes its cells' own prices, as a mean."""

    name: str
    share_of_rows: float
    fee_per_call: float
    fee_per_row: float
    latency_ms: float | None


class CallPath(TypedDict):
    """The rows that call the same vendors in the same rounds. Where `rounds` is None, it pools the rare paths."""

    rounds: list[list[str]] | None
    routes: list[int]
    rows: int
    share: float
    fee: float
    positive_rate: NotRequired[float | None]  # None where it would give away a small route's
    alert_rate: NotRequired[float | None]
    mean_stake: NotRequired[float]


class Wait(TypedDict):
    mean: float
    p95: float


class Calls(TypedDict):
    """Free columns are taken to be at hand."""

    vendors: list[VendorUse]
    paths: list[CallPath]
    mean_rounds: float
    most_rounds: int
    wait_ms: NotRequired[Wait]


class PolicyCost(TypedDict):
    """Means over rows, but for `total`. `per_row` is errors plus fees, and `model_saves` that less the model's."""

    errors: float
    fees: float
    per_row: float
    interval: Interval
    total: float
    model_saves: Measured


class WaterfallRule(TypedDict):
    """It buys from `vendors` where the free probability of the positive class is in `band`, and `stake` >= `floor`."""

    vendors: list[str]
    band: list[float]
    stake: str | None
    floor: float


class Money(TypedDict):
    """policies: "model" and "no_model" and, in a run, "buy_nothing", "buy_everything" and "waterfall".

    lost_without: for each vendor that the model can call, the rise in errors plus fees for each row.
    """

    rows: int
    policies: dict[str, PolicyCost]
    waterfall: NotRequired[WaterfallRule]
    lost_without: NotRequired[dict[str, Measured | None]]


class GroupMetrics(TypedDict):
    """One value of an audit column. `decision_rates` has the share of its rows that is given each class.

    A `pooled` group holds the rows of values that are too rare to be reported apart. Of two classes,
    `approval_ratio` is its share of rows that are not called positive, over the highest such share of any group.
    """

    group: str
    rows: int
    pooled: bool
    metrics: Metrics
    intervals: dict[str, Interval | None]
    decision_rates: list[Measured]
    approval_ratio: NotRequired[Measured]


class Audit(TypedDict):
    column: str
    read_by_model: bool
    groups: list[GroupMetrics]


class SuspectInputs(TypedDict):
    """The share of rows that read a cell of each kind, and the share that the model's policy refers or refuses."""

    policy: str
    missing: float
    unseen: float
    out_of_range: float
    stopped: float


class Curves(TypedDict):
    roc: list[list[float]]
    precision_recall: list[list[float]]
    share: float


class ClassCurves(TypedDict):
    label: str
    model: Curves
    no_selection: Curves | None


class SurrogateCondition(TypedDict):
    column: str
    relation: str
    values: list[str]
    or_missing: bool


class SurrogateRules(TypedDict):
    """`precision` is the share of the marked rows that are members; `coverage` the share of members that are marked."""

    rules: list[list[SurrogateCondition]]
    precision: float | None
    coverage: float


class RouteSummary(TypedDict):
    """The rows that take one route of the tree or, for a selector that is a network, read one set of columns.

    `residual_quantiles` are at 5, 25, 50, 75 and 95%. They and the `metrics` are absent where they are withheld.
    """

    number: int
    columns: list[str]
    cost: float
    rows: int
    share: float
    metrics: Metrics
    residual_quantiles: NotRequired[list[float]]
    conditions: NotRequired[list[str]]
    approximation: NotRequired[SurrogateRules]


class Effect(TypedDict):
    """The mean prediction with one column set to each of `values`, over `rows` rows that read it."""

    column: str
    kind: str
    rows: int
    values: list[float]
    texts: list[str]
    predictions: list[float]
    when_missing: float | None
    when_special: dict[str, float]  # by special value


class ListedCell(TypedDict):
    column: str
    value: str
    share: float


class TypicalCase(TypedDict):
    """A made-up row, with the middle or commonest value of `rows` similar ones in each column."""

    rows: int
    prediction: str | float
    probability: float | None
    cells: list[ListedCell]


class PredictionBand(TypedDict):
    """Rows with like predictions: the two means, and the standard deviation of the residuals."""

    rows: int
    predicted: float
    actual: float
    spread: float


class InfluentialColumn(TypedDict):
    column: str
    mean: float
    magnitude: float


class Influential(TypedDict):
    rows: int
    columns: list[InfluentialColumn]


class Details(TypedDict):
    """What the report shows and `metrics.json` leaves out."""

    picture: dict[str, str]
    routes: list[RouteSummary]
    route_count: int
    scorecards: Scorecards
    effects: list[Effect]
    effect_of: str | None
    cases: list[TypicalCase]
    curves: list[ClassCurves]
    bands: list[PredictionBand]
    influential: NotRequired[Influential]


class OutageFigures(TypedDict):
    """With one vendor down, or with none. The last three keys are for two classes, and about the positive one."""

    vendor: str | None
    own_fit: bool
    d2: float | None
    cost_per_row: float | None
    mean_probability: NotRequired[float]
    true_rate: NotRequired[float]
    alert_rate: NotRequired[float]


class Evaluation(TypedDict):
    """A model on held-out rows. Its metrics are under the key that `evaluated_on` names."""

    task: Literal["classification", "regression"]
    objective: str
    model_id: str
    date: str  # of the evaluation, in UTC
    target: str | None
    classes: list[str]
    rows: RowCounts
    ranked_rows: int
    evaluated_on: Literal["test", "valid"]
    test: Metrics
    valid: NotRequired[Metrics]
    intervals: dict[str, Interval | None]

    no_selection: NotRequired[Metrics]
    difference: NotRequired[Differences]
    challenger: NotRequired[Comparison]
    unconstrained: NotRequired[Comparison]
    monotone: NotRequired[dict[str, int]]

    routing_columns: list[str]
    withheld_columns: list[str]
    never_read_columns: list[str]
    set_aside_columns: dict[str, str]
    column_shares: dict[str, float]
    cost: NotRequired[CostSummary]
    calls: NotRequired[Calls]
    money: NotRequired[Money]
    outages: NotRequired[list[OutageFigures]]
    cliffs: list[Cliff]
    suspect_inputs: SuspectInputs

    decision: NotRequired[Decision]
    agreement_asked: NotRequired[float]
    agreement_with_no_selection: NotRequired[Measured]
    recall_at_false_positive_rate: NotRequired[RecallAtRate]
    calibration: NotRequired[Calibration]
    rank_ordering: NotRequired[RankOrdering]
    coverage: NotRequired[Coverage]
    loss: NotRequired[LossFacts]

    segments: list[dict[str, object]]
    audits: list[Audit]
    split: NotRequired[str]  # which split was chosen and why
    notices: list[str]
    warnings: list[str]
