"""A pod set's topologyRequest as placement takes it."""

from collections.abc import Sequence

from sluice.api.workload import PodSetTopologyRequest
from sluice.engine.nodes import Slices, TopologyRequest


def topology_request(levels: Sequence[str], request: PodSetTopologyRequest | None) -> TopologyRequest:
    """`levels` are the node labels of the flavor's Topology. A pod set with no request is unconstrained."""
    if request is None:
        return TopologyRequest(tuple(levels))
    slices = [
        Slices(layer.topology, layer.size) for layer in request.podset_slice_required_topology_constraints
    ]
    if request.pod_set_slice_required_topology and not slices:
        slices = [Slices(request.pod_set_slice_required_topology, request.pod_set_slice_size or 1)]
    return TopologyRequest(
        tuple(levels),
        request.required or request.preferred,
        required=bool(request.required),
        slices=tuple(slices),
        group=request.pod_set_group_name or "",
    )
