"""How probabilities become decisions."""

from diwift_dist.config.section import Section


class DecisionSettings(Section):
    pass
