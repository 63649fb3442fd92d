"""The published objective."""

from diwift_dist.config.section import Section


class PaperSettings(Section):
    pass
