"""Every setting of a run, validated in one place."""

from collections.abc import Mapping
from typing import Any, Literal

from pydantic import PositiveFloat, PositiveInt, ValidationError

from diwift_dist.config.data import DataSettings, without_passwords
from diwift_dist.config.method import (
    InfluenceSettings,
    NetworkSettings,
    PaperSettings,
    PretrainSettings,
    RetrainSettings,
    SelectionSettings,
    StabilitySettings,
    TuningSettings,
)
from diwift_dist.config.run import DecisionSettings, EngineSettings, ReviewSettings
from diwift_dist.config.section import Section
from diwift_dist.errors import InputError


class TrainingSettings(Section):
    """What every training stage reads. A stage is handed any other section that it needs."""

    seed: int = 0
    workers: PositiveInt = 1
    """Logical shards in pretraining, and so Ray Train workers."""
    effort: PositiveFloat = 1.0
    """A factor on the number of steps in every training stage."""
    device: Literal["cpu", "cuda", "auto"] = "cpu"
    network: NetworkSettings = NetworkSettings()
    pretrain: PretrainSettings = PretrainSettings()


class Settings(TrainingSettings):
    data: DataSettings = DataSettings()
    influence: InfluenceSettings = InfluenceSettings()
    selection: SelectionSettings = SelectionSettings()
    retrain: RetrainSettings = RetrainSettings()
    paper: PaperSettings = PaperSettings()
    decision: DecisionSettings = DecisionSettings()
    review: ReviewSettings = ReviewSettings()
    stability: StabilitySettings = StabilitySettings()
    tuning: TuningSettings = TuningSettings()
    engine: EngineSettings = EngineSettings()

    @property
    def training(self) -> TrainingSettings:
        return TrainingSettings(**{name: getattr(self, name) for name in TrainingSettings.model_fields})

    def with_chain_count(self) -> "Settings":
        """A copy whose `influence.chains` is a number, for the stages, which are handed that section alone."""
        return self.updated({"influence.chains": self.influence.chain_count(self.workers)})

    def reading_stakes(self) -> "Settings":
        """A copy in which every row reads its stakes, since its decision may rest on them."""
        always = self.selection.always
        unread = [name for name in self.decision.stakes if name not in always]
        return self.updated({"selection.always": (*always, *unread)}) if unread else self

    def updated(self, changes: Mapping[str, Any]) -> "Settings":
        """A copy with changes, given by dotted key ("selection.price") or as one mapping for a section."""
        tree = self.model_dump()
        tree["data"] |= {"query_folder": self.data.query_folder, "secrets": self.data.secrets}  # which no dump holds
        for key, value in changes.items():
            section, dot, name = key.partition(".")
            change = {name: value} if dot else value
            if isinstance(tree.get(section), dict) and isinstance(change, Mapping):
                tree[section].update(change)
            else:
                tree[key] = value
        try:
            return Settings.model_validate(tree)
        except ValidationError as error:
            # Of the forms that a setting may take, the one that was followed furthest is the one that was meant.
            alike = [each for each in error.errors() if each["loc"][:2] == error.errors()[0]["loc"][:2]]
            first = max(alike, key=lambda each: len(each["loc"]))
            if isinstance(refusal := first.get("ctx", {}).get("error"), InputError):
                raise refusal from None
            where = ".".join(str(part) for part in first["loc"][:2])
            cause = "there is no such setting" if first["type"] == "extra_forbidden" else first["msg"]
            raise InputError(f"Setting {where} = {without_passwords(first['input'])!r}: {cause}") from None
