"""A second cluster with a Sluice of its own, to which the queue `dispatched` sends its Jobs. It has no faults."""

from e2e.support import builders as make
from e2e.support.workers import check
from sluice.tools.sandbox import workers
from soak import cluster

_QUEUE = "dispatched"


def start(supervisor, manager):
    """The worker has more quota than the manager, so that only the manager keeps the work within its own."""
    queue = cluster.QUEUES[_QUEUE]
    plane = workers.start(supervisor, [cluster.node("node", "node")], None)
    roomy = cluster.cluster_queue(_QUEUE, queue._replace(nominal=4 * queue.nominal))
    plane.create(cluster.PYTORCH_CRD, make.flavor(), roomy, *cluster.namespace(cluster.NAMESPACE, [_QUEUE]))
    manager.create(
        *workers.manifests({"worker": workers.admit_manager(plane)}),
        check(),
        cluster.cluster_queue(_QUEUE, queue._replace(check="dispatch")),
        make.local_queue(_QUEUE, _QUEUE, namespace=cluster.NAMESPACE),
    )
    return plane
