"""Which settings a sweep varies, and over what values."""

from itertools import product

from diwift_dist.config import Settings
from diwift_dist.config.method import Range, Space
from diwift_dist.errors import InputError

_TUNABLE = ("network", "pretrain", "influence", "selection", "retrain", "paper")
_BUILT_IN: Space = {
    "network.l2": Range(low=1e-6, high=1),
    "network.learning_rate": Range(low=1e-5, high=1e-1),
    "network.hidden": (50, 100, 150, 200),
    "network.batch_size": (64, 128, 256, 512, 1024, 2048),
    "selection.depth": (2, 4, 8, 16),
    "selection.temperature": Range(low=0.1, high=1),
    "selection.price": Range(low=1e-3, high=2e-2),
    "selection.influence_weight": Range(low=0, high=2, log=False),
    "influence.damping": Range(low=1e-3, high=1e-1),
    "paper.min_temperature": Range(low=1e-3, high=1),
    "paper.damping": Range(low=0.1, high=10),
}
_READ_BY_THE_PAPER = ("selection.always", "influence.chains")
_NOT_READ_FOR_PROFIT = ("selection.price", "selection.temperature", "selection.influence_weight")
_SWITCHES = ("selection.objective", "selection.body", "selection.influence_weight", "influence.screen")
"""The settings that decide whether others have any effect."""


def search_space(settings: Settings) -> Space:
    """The configured space, checked; or else the built-in one, less what the user has set or the selector ignores."""
    _check_grid(settings)
    if settings.tuning.space:
        _check_space(settings, settings.tuning.space)
        return settings.tuning.space
    space = {
        key: values
        for key, values in _BUILT_IN.items()
        if _value(settings, key) == _value(Settings(), key) and not _why_ignored(settings, key)
    }
    if settings.selection.max_columns or settings.selection.max_cost:
        space.pop("selection.price", None)
    if not space:
        raise InputError("Every setting that is tuned by default has been set; name others in tuning.space")
    return space


def _why_ignored(settings: Settings, key: str) -> str | None:
    """Why a setting cannot change the model, given the others."""
    selection, section = settings.selection, key.partition(".")[0]
    if key == "selection.objective" or section not in ("selection", "influence", "paper"):
        return None
    if selection.objective == "paper" and (section == "paper" or key in _READ_BY_THE_PAPER):
        return None
    if selection.objective == "profit" and key in _NOT_READ_FOR_PROFIT:
        return "the 'profit' objective does not read it"
    if selection.objective not in ("routed", "profit") or section == "paper":
        return f"the {selection.objective!r} objective does not read it"
    if key == "selection.temperature" and selection.body == "tree":
        return "a tree has no gates; set selection.body to mlp or attention"
    if section == "influence" and key != "influence.screen":
        solves = selection.influence_weight or settings.influence.screen
        return None if solves else "both the influence term and the screen are off"
    return None


def _check_grid(settings: Settings) -> None:
    tuning = settings.tuning
    if tuning.search != "grid":
        return
    if not tuning.space or any(isinstance(values, Range) for values in tuning.space.values()):
        raise InputError("A grid search needs tuning.space, with a list of choices for each setting")
    if tuning.grid_size >= tuning.trials:
        raise InputError(
            f"The grid has {tuning.grid_size} points, and the run's own settings are a trial too: "
            f"ask for --tune {tuning.grid_size + 1}, or shorten tuning.space"
        )


def _check_space(settings: Settings, space: Space) -> None:
    for key, values in space.items():
        if key.partition(".")[0] not in _TUNABLE:
            raise InputError(f"tuning.space names {key}; only settings under {', '.join(_TUNABLE)} can be tuned")
        for value in _examples(values):
            settings.updated({key: value})
    switches = {key: _examples(space[key]) for key in _SWITCHES if key in space}
    variants = [settings.updated(dict(zip(switches, values, strict=True))) for values in product(*switches.values())]
    for key in space:
        reasons = [_why_ignored(variant, key) for variant in variants]
        if all(reasons):
            raise InputError(f"tuning.space names {key}, which would change no trial: {reasons[0]}")


def _examples(values: Range | tuple[object, ...]) -> tuple[object, ...]:
    """Values that a setting must accept for the whole of `values` to be usable."""
    if not isinstance(values, Range):
        return values
    if values.integer:
        return values.low, values.high
    return values.low, values.high, values.low + (values.high - values.low) * 0.5**0.5


def _value(settings: Settings, key: str) -> object:
    section, _, name = key.partition(".")
    return getattr(getattr(settings, section), name)
