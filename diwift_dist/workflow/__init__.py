"""Everything that imports Prefect."""

from diwift_dist.environment import disable_telemetry

disable_telemetry()  # Prefect's client reports usage as soon as it is imported
