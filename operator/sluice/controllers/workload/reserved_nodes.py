"""Keeps the pods that Sluice does not pin off reserved nodes, by a node affinity that they get as they are ungated."""

from collections.abc import Iterable, Mapping

from sluice.api import keys
from sluice.api.base import Obj
from sluice.jobs.injection import Injection
from sluice.scheduler.nodes.booking import ReservedNodes
from sluice.state.workload_view import WorkloadView


def keep_off(view: WorkloadView, injections: Mapping[str, Injection]) -> None:
    """A Job's pods start gated even before the lead time, so that its later ones can still be narrowed."""
    if all(injection.pins_to_nodes for injection in injections.values()):
        return
    reserved = view.scheduler.reserved_from(view.key)
    if reserved or view.scheduler.may_meet_reservation(view.key):
        term = _term(view, reserved) if reserved else {}
        for injection in injections.values():
            injection.node_term = term


def _term(view: WorkloadView, reserved: ReservedNodes) -> Obj:
    """A requirement on a node's name takes one value, so it is used only for nodes without a hostname label."""
    hostnames, names = _identified(view, reserved.closed_nodes())
    labels = [{"key": keys.HOSTNAME, "operator": "NotIn", "values": hostnames}] if hostnames else []
    fields = [{"key": "metadata.name", "operator": "NotIn", "values": [name]} for name in names]
    if reserved.within:
        hostnames, names = _identified(view, reserved.within.nodes)
        if hostnames and not names:  # A gated pod cannot be given the further terms that names would need.
            labels.append({"key": keys.HOSTNAME, "operator": "In", "values": hostnames})
    return {part: rules for part, rules in (("matchExpressions", labels), ("matchFields", fields)) if rules}


def _identified(view: WorkloadView, nodes: Iterable[str]) -> tuple[list[str], list[str]]:
    """Returns the hostnames of the nodes that have one, and the names of the rest."""
    found = {node: (view.nodes.labels(node) or {}).get(keys.HOSTNAME) for node in sorted(nodes)}
    return list(filter(None, found.values())), [node for node, hostname in found.items() if not hostname]
