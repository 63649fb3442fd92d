"""Settings round a fit: how it decides and which class is positive, what it keeps for review, and where it runs."""

import math
from typing import Annotated, Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import (
    ConfigDict,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveInt,
    field_validator,
    model_validator,
)

from diwift_dist.config.section import Section
from diwift_dist.errors import InputError

Share = Annotated[float, Field(gt=0, lt=1)]


def _number(text: str) -> float | None:
    try:
        return float(text)
    except ValueError:
        return None


def _factor_and_stake(cost: float | str) -> tuple[float, str | None]:
    """The parts of a number, of a column's name, or of the two with "*" between them."""
    if (whole := _number(str(cost))) is not None:
        return whole, None
    first, _, rest = str(cost).partition("*")
    others, _, last = str(cost).rpartition("*")
    for text, name in ((first, rest), (last, others)):
        if (factor := _number(text)) is not None:
            return factor, " ".join(name.split())
    return 1.0, " ".join(str(cost).split())


class DecisionSettings(Section):
    """With neither costs nor a budget, the prediction is the likeliest class."""

    positive: str | None = None
    """Of two classes, the one to be found. Labels such as 0 and 1, or no and yes, need not name it."""
    false_positive_cost: float | str | None = None
    """What a false alert costs: a number, a column, or NUMBER*COLUMN. If only one cost is given, the other is 1."""
    false_negative_cost: float | str | None = None
    """What a missed positive row costs, in the same forms."""
    alert_budget: Share | None = None
    """The largest share of validation rows that may be called positive."""
    false_positive_rate: Share = 0.01
    """The false-positive rate at which recall is reported."""

    @property
    def has_costs(self) -> bool:
        return self.false_positive_cost is not None or self.false_negative_cost is not None

    @property
    def error_costs(self) -> tuple[tuple[float, str | None], ...]:
        """Of a miss, and then of a false alert: a factor, and the column that it multiplies."""
        return tuple(_factor_and_stake(cost or 1.0) for cost in (self.false_negative_cost, self.false_positive_cost))

    @property
    def stakes(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(name for _, name in self.error_costs if name is not None))

    @property
    def sets_threshold(self) -> bool:
        return self.has_costs or self.alert_budget is not None

    @field_validator("positive", mode="before")
    @classmethod
    def _label_as_text(cls, label: object) -> str | None:
        return None if label is None else str(label)

    @field_validator("false_positive_cost", "false_negative_cost", mode="before")
    @classmethod
    def _above_zero(cls, cost: object) -> float | str | None:
        if cost is None:
            return None
        factor, stake = _factor_and_stake(str(cost))
        if not 0 < factor < math.inf or stake == "" or not (stake is None or isinstance(cost, str)):
            raise ValueError("the cost of an error is a number above zero, a column, or both, as in 0.5*loan")
        return factor if stake is None else str(cost).strip()

    @model_validator(mode="after")
    def _one_rule(self) -> Self:
        if self.has_costs and self.alert_budget is not None:
            raise ValueError("give costs or an alert budget, not both")
        return self


class ReviewSettings(Section):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    on_suspect_input: Literal["flag", "refer", "refuse"] = "flag"
    """For a row that reads a suspect cell: name the cell, also withhold the decision, or raise an error."""
    suspect_kinds: tuple[Literal["missing", "unseen", "out_of_range"], ...] = Field(
        default=("missing", "unseen", "out_of_range"), min_length=1
    )
    """The kinds of cell that get a row referred or refused. All three are always named."""
    suspect_share: float = Field(default=0.004, ge=0, le=1)
    """The most training rows to flag for missing or unseen cells. Columns where those are commoner flag none."""
    allow_changed: tuple[str, ...] = ()
    """Columns with which a batch is scored though they have changed since training, or "*" for all."""
    explore: float = Field(default=0.0, ge=0, le=1)
    """The share of rows for which every cell is fetched, so that a model trained on the log can judge every column."""
    range_margin: NonNegativeFloat = 0.5
    """How far past the training range a value is still in range, as a share of that range."""
    adverse: str | None = None
    """What adverse reasons speak for: one of two classes, by default the positive one; in regression high or low."""
    reason_codes: str | dict[str, tuple[str | None, ...]] | None = None
    """A code and its wordings for each column or group, or the path of a table with column, code and reason."""
    challenger: bool = True
    """Whether a run fits boosted trees on every column, for the report."""


class EngineSettings(Section):
    kind: Literal["ray", "local"] = "ray"
    address: str | None = None
    """A running Ray cluster, as host:port or "auto"; by default RAY_ADDRESS, or else an embedded one."""
    cpus: PositiveInt | None = None
    """How many CPUs the embedded cluster uses (by default all), or how many a KubeRay cluster can grow to."""
    retries: NonNegativeInt = 3
    """How often work starts again after its worker or node has died."""
    wait_minutes: PositiveInt = 10
    """How long training waits for a busy or growing cluster to supply its workers."""
    shared_folder: bool = False
    """Vouch that nodes which the autoscaler has yet to start will see the same local paths."""


_EVIDENT = (
    ("0", "1"), ("-1", "1"), ("f", "t"), ("no", "yes"), ("n", "y"), ("negative", "positive"), ("neg", "pos"),
    ("-", "+"), ("absent", "present"), ("nein", "ja"), ("nee", "ja"), ("nej", "ja"), ("non", "oui"), ("no", "si"),
    ("no", "sí"), ("no", "sì"), ("não", "sim"), ("falsch", "wahr"), ("faux", "vrai"), ("falso", "verdadero"),
)  # fmt: skip
"""Pairs of labels of which the second is the positive one, whoever wrote them."""
_AS_DIGIT = {"false": "0", "true": "1", "+1": "1"}


def known_positive(classes: NDArray, settings: DecisionSettings) -> int | None:
    """The code of the class that is named, or evident from the labels; None where two labels leave it open.

    Without two classes it is 1, which in regression stands for high values.
    """
    if settings.positive is not None:
        return class_index(classes, settings.positive, "positive")
    if len(classes) != 2:
        return 1
    labels = tuple(_plain(str(label)) for label in classes.tolist())
    return 1 if labels in _EVIDENT else 0 if labels[::-1] in _EVIDENT else None


def positive_index(classes: NDArray, settings: DecisionSettings) -> int:
    """The class that figures are given for, and which they name: the positive one, or else the second."""
    known = known_positive(classes, settings)
    return 1 if known is None else known


def required_positive(classes: NDArray, settings: DecisionSettings, dependent: str) -> int:
    """The positive class, for a result that the other class would reverse. `dependent` says what needs it."""
    known = known_positive(classes, settings)
    if known is None:
        raise open_class(classes, dependent)
    return known


def open_class(classes: NDArray, dependent: str, otherwise: str = "") -> InputError:
    first, second = classes.tolist()
    return InputError(
        f"Which class is positive, {first!r} or {second!r}? {dependent} on it, and the labels do not say. Name the "
        f"class to be found, which is the adverse one, with --positive LABEL (in Python, positive=LABEL){otherwise}"
    )


def adverse_side(classes: NDArray, adverse: object, default: int | None) -> int | None:
    """`ReviewRecord.adverse`, from one of two classes or, in regression, from "high" or "low"."""
    if adverse is None:
        return default
    if len(classes) > 2:
        raise InputError("With more than two classes the reasons speak for the predicted class; leave adverse out")
    if len(classes):
        return class_index(classes, str(adverse), "adverse")
    if adverse not in ("low", "high"):
        raise InputError(f"In regression, adverse is 'high' or 'low', not {adverse!r}")
    return int(adverse == "high")


def required_adverse(classes: NDArray, adverse: object, default: int | None) -> int:
    side = adverse_side(classes, adverse, default)
    if side is None:
        raise open_class(classes, "The adverse reasons depend", ". A fitted model takes reasons(X, adverse=LABEL)")
    return side


def class_index(classes: NDArray, given: str, role: str) -> int:
    names = [str(label) for label in classes.tolist()]
    for spelling in (str, _plain):
        known = [spelling(name) for name in names]
        if spelling(given) in known:
            return known.index(spelling(given))
    message = f"The {role} class {given!r} is not one of the label's classes, {names}."
    if np.issubdtype(classes.dtype, np.number) and classes.tolist() == [0, 1]:
        message += (
            " If a scikit-learn wrapper such as cross_val_predict or StackingClassifier is fitting this model, it has "
            f"encoded y as 0 and 1 in sorted order. Pass it y == {given!r} as the labels, and leave {role} out."
        )
    raise InputError(message)


def _plain(label: str) -> str:
    plain = " ".join(label.split()).casefold().removesuffix(".0").removesuffix(".")
    return _AS_DIGIT.get(plain, plain)
