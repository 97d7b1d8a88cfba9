"""A Ray cluster of two nodes that stays on this machine's loopback interface."""

import os
import secrets
import tempfile
from contextlib import contextmanager
from unittest.mock import patch

ENVIRONMENT = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # Or else Ray turns 127.0.0.1 into the machine's outer address.
    "RAY_USAGE_STATS_ENABLED": "0",
}


@contextmanager
def two_nodes(**resources):
    """Gives the address. The environment suits a driver while the block lasts, and Ray must not be imported yet."""
    with patch.dict(os.environ, ENVIRONMENT), tempfile.TemporaryDirectory(prefix="ray", dir="/tmp") as folder:
        # With no token Ray would leave one in the home folder.
        os.environ.update(RAY_TMPDIR=folder, RAY_AUTH_TOKEN=secrets.token_hex())
        from ray._private import node, ray_constants
        from ray.cluster_utils import Cluster

        assert not ray_constants.ENABLE_RAY_CLUSTER
        settings = {"node_ip_address": "127.0.0.1", "num_cpus": 1, **resources}
        cluster = Cluster()
        try:
            # That server asks the clouds' metadata addresses where it runs, even with usage stats and dashboard off.
            with patch.object(node.Node, "start_api_server"):
                cluster.add_node(include_dashboard=False, no_monitor=True, **settings)
                cluster.add_node(**settings)
            yield cluster.address
        finally:
            cluster.shutdown()
