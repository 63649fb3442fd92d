"""A head and a second node, one CPU each, that last until standard input closes: nodes.py DASHBOARD_PORT."""

import sys

from ray.cluster_utils import Cluster

from tests.distributed.support import free_port

if __name__ == "__main__":
    cluster = Cluster()
    cluster.add_node(
        include_dashboard=True,
        dashboard_port=int(sys.argv[1]),
        dashboard_agent_listen_port=free_port(),
        include_log_monitor=False,
        no_monitor=True,
    )
    cluster.add_node()
    print(cluster.address, flush=True)
    sys.stdin.read()
