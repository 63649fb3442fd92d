"""Whatever a stage is handed changes its key, so a resumed run never reuses a stale result."""

from dataclasses import dataclass, fields, replace

import pytest
from pydantic import BaseModel

from diwift_dist.config import Settings, TrainingSettings
from diwift_dist.fit.method import Selecting
from diwift_dist.fit.stage import Stage
from diwift_dist.runs.stages import stage_key


@dataclass(frozen=True)
class Earlier:
    key: str


def variations(value):
    """Every copy of a value that differs from it in one place."""
    if isinstance(value, BaseModel):
        for name, part in value:
            yield from (value.model_construct(**dict(value) | {name: other}) for other in variations(part))
    else:
        yield Earlier("another") if isinstance(value, Earlier) else "another"


@pytest.mark.filterwarnings("ignore:Pydantic serializer warnings")
@pytest.mark.parametrize(
    "kind", [one for one in Stage.__subclasses__() + Selecting.__subclasses__() if one is not Selecting]
)
def test_every_field_and_every_setting_in_it_changes_the_key(kind):
    def sample(field):
        is_section = isinstance(field.type, type) and issubclass(field.type, BaseModel)
        return field.type() if is_section else Earlier(field.name)

    stage = kind(**{field.name: sample(field) for field in fields(kind)})
    changed = [replace(stage, **{name: other}) for name, value in vars(stage).items() for other in variations(value)]
    keys = {stage_key(each.name, each.inputs) for each in (stage, *changed)}
    assert len(keys) == 1 + len(changed) > len(fields(kind))


def test_a_stage_cannot_read_a_section_that_it_was_not_handed():
    training = Settings().updated({"seed": 3, "network.hidden": 5}).training
    assert (type(training), training.seed, training.network.hidden) == (TrainingSettings, 3, 5)
    assert not hasattr(training, "selection")
