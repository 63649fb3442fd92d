"""Which of two classes is meant: by thresholds, directions, reasons and the figures of the report."""

import numpy as np
from numpy.typing import NDArray

from diwift_dist.config.run import DecisionSettings
from diwift_dist.errors import InputError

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
