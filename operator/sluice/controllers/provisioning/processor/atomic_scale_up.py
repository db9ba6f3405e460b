"""Decides which placeholders an atomic-scale-up request needs, and when it counts as provisioned."""

from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence, Set
from dataclasses import replace
from functools import partial
from itertools import count, filterfalse, islice, zip_longest

from sluice.api.provisioning import PROVISIONED
from sluice.api.resources import PODS
from sluice.api.writes import Create, Delete, Update, Write
from sluice.controllers.provisioning.processor.placeholders import PlaceholderBuilder
from sluice.controllers.provisioning.processor.pod_index import Consumer, Placeholder
from sluice.controllers.provisioning.processor.policy import FOUND, failure, not_found
from sluice.kube.client import ApiError
from sluice.scheduler.nodes.booked_capacity import ConsumedPods, place_most
from sluice.scheduler.nodes.cache import NodeCache
from sluice.scheduler.nodes.types import PodSetDemand
from sluice.state.request_info import SCALING_UP, RequestCondition, RequestedPods, RequestInfo

_PROVIDED = RequestCondition(PROVISIONED, True, "CapacityIsProvisioned", "Nodes have come for all its pods")


def progress(bound: int, total: int) -> RequestCondition:
    message = f"Waiting for nodes: {bound} of {total} pods have room"
    return RequestCondition(PROVISIONED, False, SCALING_UP, message)


def deletions(pods: Collection[Placeholder]) -> list[Write]:
    return [Delete(PODS, pod.reference) for pod in pods]


def refusal(request: RequestInfo, error: ApiError, now: float) -> Update:
    """An invalid pod stays invalid, but a quota or a policy may allow tomorrow what it forbids today."""
    message = f"A placeholder pod was refused: {error}"
    if error.status == 403 or error.reason == "AdmissionDenied":
        return request.answer(now, not_found(message))
    return failure(request, "FailedToCreatePods", message, now)


def placeholder_counts(requested: RequestedPods, consumers: Collection[Consumer]) -> list[int]:
    """Returns how many placeholders each pod set needs. A consumer replaces one as soon as it is ungated."""
    consumed = ConsumedPods(requested.demands, ((consumer.uid, consumer.shape) for consumer in consumers))
    return [demand.count for demand in consumed.unclaimed()]


class ScaleUp:
    def __init__(
        self,
        request: RequestInfo,
        requested: RequestedPods,
        present: Collection[Placeholder],
        consumers: Collection[Consumer],
    ) -> None:
        self._request, self._requested, self._consumers = request, requested, consumers
        self._present = [pod for pod in present if not pod.marks]
        self._markers = [pod for pod in present if pod.marks]
        self._wanted = placeholder_counts(requested, consumers)

    def surplus(self, booked_nodes: Set[str]) -> list[Write]:
        """Returns deletions. Pending placeholders go first, then those that share a node with a consumer."""
        shared = {consumer.node for consumer in self._consumers}
        to_keep = Counter(dict(enumerate(self._wanted)))
        surplus = [] if self._request.scaling else list(self._markers)
        for pod in sorted(self._present, key=lambda p: (not p.node, p.node in shared, p.node, p.key)):
            if pod.outdated(booked_nodes) or not to_keep[pod.pod_set]:
                surplus.append(pod)
            else:
                to_keep[pod.pod_set] -= 1
        return deletions(surplus)

    def missing(self) -> list[PodSetDemand]:
        """Nothing is missing once the request is provisioned, since placeholders then leave for consumers."""
        present = Counter(pod.pod_set for pod in self._present)
        demands = enumerate(self._requested.demands)
        missing = [replace(demand, count=max(0, self._wanted[i] - present[i])) for i, demand in demands]
        return missing if self._request.scaling and any(demand.count for demand in missing) else []

    def creations(
        self,
        snapshot: NodeCache,
        booked_nodes: Set[str],
        image: str,
        name_taken: Callable[[str], bool],
        *,
        may_mark: bool = True,
    ) -> Iterator[Write]:
        """Creates markers first. Placeholders follow once each marker is bound or found unschedulable."""
        builder, missing = PlaceholderBuilder(self._request, self._requested, snapshot, image), self.missing()

        def names(pod_set: int) -> Iterator[str]:
            return filterfalse(name_taken, map(partial(builder.name, pod_set), count()))

        marked = {pod.marks for pod in self._markers}
        pod_sets = [index for index, demand in enumerate(missing) if demand.count and may_mark]
        avoided = {node for index in pod_sets for node in builder.nodes_to_avoid(index, booked_nodes)}
        # Anti-affinity cannot name a node that has no hostname label, so such a node gets no marker.
        if unmarked := sorted(n for n in avoided if (host := builder.hostname(n)) and host not in marked):
            for name, node in zip(names(len(missing)), unmarked, strict=False):
                yield Create(PODS, builder.marker(name, node))
            return
        if not all(pod.node or pod.waited or pod.ended for pod in self._markers):
            return
        # kube-scheduler ignores bookings, so a placeholder may use a booked node only if it fits beside them.
        planned = place_most(snapshot, missing) if booked_nodes else [() for _ in missing]
        for index, (demand, nodes) in enumerate(zip(missing, planned, strict=True)):
            for name, own in zip_longest(islice(names(index), demand.count), nodes):
                yield Create(PODS, builder.placeholder(index, name, booked_nodes - {own}, marked))

    def answer(self) -> RequestCondition | None:
        """Returns the Provisioned condition to write, or None if the request is up to date."""
        request = self._request
        pods: Sequence[Placeholder | Consumer] = [*self._present, *self._consumers]
        bound = sum(bool(pod.node) for pod in pods)
        if not request.scaling or request.verdict is None:
            return None
        if bound < request.total:
            news = progress(bound, request.total)
            return None if news.message == request.verdict.message else news
        return _PROVIDED if any(pod.waited for pod in self._present) else FOUND
