"""Everything that imports Prefect."""

from diwift_dist.distributed.offline import keep_offline

keep_offline()  # Prefect's client reports usage as soon as it is imported
